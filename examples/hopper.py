def set_friction(env, task):
    env.unwrapped.model.geom_friction[:, 0] = task["friction"]
