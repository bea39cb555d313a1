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
register("nuqups/Pendubot-v0", "nuqups_envs.pendubot:Pendubot", max_episode_steps=75)
register("nuqups/Furuta-v0", "nuqups_envs.furuta:Furuta", max_episode_steps=125)
register(
    "nuqups/DoubleSwingUp-v0", "nuqups_envs.double_pendulum:DoubleSwingUp", max_episode_steps=70
)
register(
    "nuqups/CartPoleAnywhere-v0", "nuqups_envs.cart_pole:CartPoleAnywhere", max_episode_steps=100
)
register("nuqups/Servo-v0", "nuqups_envs.setpoints:Servo", max_episode_steps=75)
register("nuqups/Oven-v0", "nuqups_envs.setpoints:Oven", max_episode_steps=100)
register("nuqups/Arm-v0", "nuqups_envs.paths:Arm", max_episode_steps=150)
register("nuqups/Quadrotor-v0", "nuqups_envs.paths:Quadrotor", max_episode_steps=150)
register("nuqups/Cone-v0", "nuqups_envs.processes:Cone", max_episode_steps=160)
register("nuqups/Reactor-v0", "nuqups_envs.processes:Reactor", max_episode_steps=120)
