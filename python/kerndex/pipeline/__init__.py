"""What the ops share about their kernels: the Python side of templates/pipeline/.

An op imports from here, and never from another op.

    instruction     which matrix instruction a wave tile is
    block_gemm      one block's GEMM: its manifest keys, threads and shared memory
    faults          why such a block cannot exist
    access, launch  rules on a problem's strides, alignment and grid
    cost            the cost of the portable mainloop; wgmma_cost has Hopper's
    functors        elementwise functors, with activations and specialization beside them
    accuracy        how far a sum of products may be from the exact one
"""
