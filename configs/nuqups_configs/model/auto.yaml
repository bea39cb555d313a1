kind: auto  # gp, mechanics, or a linear mean with memory: whichever forecasts best
kernel: null  # with a kernel or a prior, the choice is model=gp
prior: null
