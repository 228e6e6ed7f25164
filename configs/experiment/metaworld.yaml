# Continual World's baselines and ours on the default Meta-World sequence, with each task from scratch.
runs_root: runs/metaworld
env: metaworld

sweep:
  seed: [100, 101, 102]

rows:
  finetune: {agent: finetune}
  replay: {agent: sac}
  3rl: {agent: 3rl}
  retain: {agent: retain}
  packnet: {agent: packnet}
  clonex: {agent: clonex}
  oracle: {agent: oracle}
  scratch_0: {agent: sac, schedule: {name: scratch, only: 0}}
  scratch_1: {agent: sac, schedule: {name: scratch, only: 1}}
  scratch_2: {agent: sac, schedule: {name: scratch, only: 2}}
  scratch_3: {agent: sac, schedule: {name: scratch, only: 3}}
  scratch_4: {agent: sac, schedule: {name: scratch, only: 4}}
  scratch_5: {agent: sac, schedule: {name: scratch, only: 5}}
