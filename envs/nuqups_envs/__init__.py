"""Benchmark systems for Gymnasium. Importing this package registers their ids."""

from gymnasium import register

register("nuqups/MountainCar-v0", "nuqups_envs.mountain_car:MountainCar", max_episode_steps=30)
register("nuqups/CartPole-v0", "nuqups_envs.cart_pole:CartPole", max_episode_steps=60)
register(
    "nuqups/CartDoublePendulum-v0",
    "nuqups_envs.double_pendulum:CartDoublePendulum",
    max_episode_steps=40,
)
register("nuqups/LQR-v0", "nuqups_envs.lqr:LQR", max_episode_steps=300)
