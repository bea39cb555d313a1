kind: auto  # gp, mechanics, or a linear mean with memory: whichever forecasts best
