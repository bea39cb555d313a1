# Jobs side by side on this machine. Needs the extra `parallel`.
defaults:
  - joblib

n_jobs: -1  # one for each core; each job computes on `threads` threads, by default 1
batch_size: "1"  # jobs are long, and a batch would leave cores idle at the end
