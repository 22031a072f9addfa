"""What the ops share about their kernels: the Python side of templates/pipeline/.

An op imports from here, and never from another op.

    tiled           the manifest keys that every tiled op has
    instruction     which matrix instruction a wave tile is
    block_gemm      one block's GEMM: its manifest keys, threads and shared memory
    faults          why an instance cannot exist; block_gemm_faults has a block GEMM's
    access, launch  rules on a problem's strides, alignment and grid
    cost            the cost of the portable mainloop; wgmma_cost has Hopper's
    functors        elementwise functors, with activations and specialization beside them
    options         an activation and a functor, as options of an op's signature
    quantization    spans and scales of an 8-bit result, and their reference
    accuracy        how far a sum of products may be off; subnormals has flushing
    matrices        strides for checks, and the vectors that strides allow
    packing         packed weights: their rows, signature and reference; shuffling has their order
"""
