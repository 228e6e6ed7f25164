# The upper reference: it is given the goal.
name: oracle
tuned_as: [oracle]
sees_task: true
