"""What a task leaves out, found from its episodes. No id and no name is ever read."""
