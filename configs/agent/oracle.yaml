# The upper reference: it is given the goal.
name: oracle
sees_task: true
