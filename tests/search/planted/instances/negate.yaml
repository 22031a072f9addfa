version: 1
op: negate
instances: {targets: gfx942, dtypes: f32, threads: 64}
