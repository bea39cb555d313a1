# @package _global_
defaults:
  - override /policy: local_linear

episodes: 10
task:
  env: Reacher-v5
  observations: [cos_shoulder, cos_elbow, sin_shoulder, sin_elbow, goal_x, goal_y,
                 shoulder_dot, elbow_dot, miss_x, miss_y]
  actions: [shoulder_torque, elbow_torque]
  sine_cosine: {shoulder: [sin_shoulder, cos_shoulder], elbow: [sin_elbow, cos_elbow]}
  ignore: [miss_x, miss_y]
  velocities: {shoulder: shoulder_dot, elbow: elbow_dot}
  # The box has the area of the disc that the goal is drawn from.
  start:
    low: {goal_x: -0.177, goal_y: -0.177, shoulder: -0.1, elbow: -0.1,
          shoulder_dot: -0.005, elbow_dot: -0.005}
    high: {goal_x: 0.177, goal_y: 0.177, shoulder: 0.1, elbow: 0.1,
           shoulder_dot: 0.005, elbow_dot: 0.005}
  reward: {kind: reach, links: {shoulder: 0.1, elbow: 0.11}, point: [goal_x, goal_y]}
