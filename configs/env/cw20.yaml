# @package _global_
# Continual World's sequence, twice over.
defaults:
  - cw10
  - _self_

env:
  name: cw20

schedule:
  tasks: [hammer, push-wall, faucet-close, push-back, stick-pull, handle-press-side, push, shelf-place, window-close, peg-unplug-side,
    hammer, push-wall, faucet-close, push-back, stick-pull, handle-press-side, push, shelf-place, window-close, peg-unplug-side]
