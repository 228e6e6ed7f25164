# No memory: it cannot tell one task from another.
name: sac
tuned_as: [sac]
