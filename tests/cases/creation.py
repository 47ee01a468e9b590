from .table import case, integers, normal, refusal

case(
    "torch.zeros(2, 3, device=device), torch.ones((2,), dtype=torch.uint8, device=device)",
    "torch.zeros(()), torch.ones(0)",
    "torch.full((2,), 3), torch.full([2], 0.5), torch.full((), True), torch.full((2,), 2**60 + 1)",
    "torch.empty(2, 3).shape, torch.zeros(size=(2,), requires_grad=True).requires_grad",
    "torch.arange(5, device=device), torch.arange(2, 11, 3), torch.arange(5, 0, -2), torch.arange(0)",
    "torch.arange(3.0), torch.arange(0, 1, 0.1), torch.arange(4, dtype=torch.float64), torch.arange(torch.tensor(3))",
    "torch.linspace(-1, 1, 7, device=device), torch.linspace(2, 3, 1), torch.logspace(0, 2, 5)",
    "torch.linspace(0.1, 0.7, 50)[-1].item() == torch.tensor(0.7).item()",
    "torch.eye(3, device=device), torch.eye(2, 4, dtype=torch.bool)",
    "torch.FloatTensor([1, 2]), torch.LongTensor([[1], [2]]), torch.FloatTensor(2, 3).shape, torch.ByteTensor([1])",
    "torch.triu_indices(3, 4, 1), torch.tril_indices(3, 3), torch.unravel_index(torch.tensor([5, 11]), (3, 4))",
    "torch.frombuffer(bytearray(b'abc'), dtype=torch.uint8, offset=1)",
    "isinstance(torch.ones(1), torch.FloatTensor), isinstance(torch.ones(1), torch.LongTensor)",
    "torch.finfo(torch.float32).eps, torch.finfo(torch.bfloat16).max, torch.iinfo(torch.uint8).max",
)
for x in (normal(2, 3).to("float64"), integers(2, 3)):
    case(
        "torch.zeros_like(x), torch.ones_like(x, dtype=torch.bool), torch.full_like(x, 2.5), torch.empty_like(x).shape",
        "x.new_zeros(4), x.new_ones((1, 2)), x.new_full((2,), 7), x.new_tensor([1, 2]), x.new_empty(3).shape",
        "x.new([1, 2]), x.new(2, 3).shape",
        name=x.dtype,
        x=x,
    )

refusal("torch.zeros(-1)", "negative")
refusal("torch.zeros(2.5)", "integers")
refusal("torch.arange(0, 5, 0)", "step")
refusal("torch.arange(5, 0)", "step")
refusal("torch.full((2,), 300, dtype=torch.uint8)", "300")
