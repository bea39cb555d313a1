_target_: nuqups.agents.model_based.particles
count: null
effort: null  # scales the work of each policy search
