def set_gravity(env, task):
    env.unwrapped.g = task[0]
