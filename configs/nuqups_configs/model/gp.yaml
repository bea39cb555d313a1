kind: gp
kernel: null  # se, matern32, matern52, rq, or module:name of a GPyTorch kernel
prior: null  # module:name of a nominal model, (state, action) -> next state
