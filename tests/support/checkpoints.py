"""Random layers in each checkpoint format, each with the weight that it stands for."""

import torch

AWQ_COLUMNS = [0, 2, 4, 6, 1, 3, 5, 7]


def words(fields, bits=4):
    """Packs the last axis into int32, lowest field first."""
    each = 32 // bits
    whole = torch.nn.functional.pad(fields.long(), (0, -fields.shape[-1] % each))
    return (whole.unflatten(-1, (-1, each)) << bits * torch.arange(each)).sum(-1).int()


def awq_words(fields):
    return words(fields.unflatten(-1, (-1, 8))[..., AWQ_COLUMNS].flatten(-2))


def integer_layer(format, shape, group, bits=4, symmetric=False, act_order=False, dtype=torch.half):
    *rows, k = shape
    groups, middle = -(-k // (group or k)), 2 ** (bits - 1)
    q = torch.randint(2 * middle, shape)
    zeros = torch.randint(2 * middle, (*rows, groups)) + (format == "gptq")
    zeros = torch.full_like(zeros, middle) if symmetric else zeros
    scales = ((torch.rand(*rows, groups) + 0.5) / (middle * k**0.5)).to(dtype)
    g_idx = (torch.arange(k) // (group or k)).expand(*rows[:-1], k)
    if act_order:
        g_idx = g_idx.gather(-1, torch.rand(g_idx.shape).argsort())
    index = g_idx.unsqueeze(-2).expand(shape)
    exact = (q - zeros.gather(-1, index)) * scales.double().gather(-1, index)
    if format == "awq":
        own = {"qweight": awq_words(q.mT), "scales": scales.mT, "qzeros": awq_words(zeros.mT)}
    elif format == "compressed-tensors":
        own = {"weight_packed": words(q, bits), "weight_scale": scales}
        own |= {} if symmetric else {"weight_zero_point": words(zeros.mT, bits).mT}
        own |= {"weight_g_idx": g_idx.int()} if act_order else {}
        own |= {"weight_shape": torch.tensor(shape[-2:])} if bits == 8 or k % 8 else {}
    else:
        stored = words(zeros.mT - int(format == "gptq"), bits)
        own = {"qweight": words(q, bits).mT, "scales": scales.mT, "qzeros": stored}
        own["g_idx"] = g_idx.int()
    return {name: tensor.contiguous() for name, tensor in own.items()}, exact


def mxfp4_layer(shape):
    *rows, k = shape
    codes = torch.randint(16, shape)
    exponents = torch.randint(-2, 1, (*rows, k // 32)) - k.bit_length() // 2
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.double)[codes % 8]
    exact = magnitudes * (1 - codes // 8 * 2) * 2.0 ** exponents.repeat_interleave(32, -1)
    blocks = (codes[..., 0::2] + 16 * codes[..., 1::2]).byte().unflatten(-1, (-1, 16))
    return {"blocks": blocks, "scales": (exponents + 127).byte()}, exact


def eight_bit_layer(format, shape, block):
    """`block` is the rows and the inputs that share a scale."""
    *experts, n, k = shape
    values = (torch.randn(shape) * 32).clamp(-127, 127)
    weight = values.to(torch.int8 if format == "int8" else torch.float8_e4m3fn)
    scales = (torch.rand(*experts, -(-n // block[0]), -(-k // block[1])) + 0.5) / (32 * k**0.5)
    spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)[..., :n, :k]
    name = "weight_scale_inv" if block == (128, 128) else "weight_scale"
    return {"weight": weight, name: scales}, weight.double() * spread


def layer(format, shape, group=128, **options):
    """With 8 bits, a `group` of None is a scale by block of 128 x 128, and 0 one by row."""
    if format == "mxfp4":
        return mxfp4_layer(shape)
    if format in ("fp8", "int8"):
        block = (128, 128) if group is None else (1, group or shape[-1])
        return eight_bit_layer(format, shape, block)
    return integer_layer(format, shape, group, **options)
