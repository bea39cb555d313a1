kind: auto  # gp, mechanics, or a sparse polynomial: whichever forecasts best
kernel: null  # with a kernel or a prior, the choice is model=gp
prior: null
