"""What is to be learned: task, start distribution, rewards, policies and episodes."""
