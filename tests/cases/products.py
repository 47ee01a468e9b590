from .table import case, integers, normal, refusal

TUNED = ("tuned",)

for left, right in (
    ((5, 7), (7, 3)),
    ((67, 130), (130, 49)),
    ((1, 300), (300, 1)),
    ((7,), (7,)),
    ((7,), (7, 3)),
    ((5, 7), (7,)),
    ((2, 5, 7), (7, 3)),
    ((5, 7), (2, 7, 3)),
    ((2, 1, 5, 7), (3, 7, 17)),
    ((0, 7), (7, 3)),
    ((5, 0), (0, 3)),
):
    case("a @ b", name=f"{left} {right}", a=normal(*left), b=normal(*right), tags=TUNED)
case("a.T @ a", "a.mm(a.t())", "a[::2, 1:] @ a.T[1:]", "a.double() @ a.double().T", a=normal(19, 35), tags=TUNED)
for rows, inputs, outputs in ((1, 5, 3), (9, 70, 10), (64, 200, 130)):
    case(
        "F.linear(x, w, b)",
        "F.linear(x, w)",
        "F.linear(x.expand(2, -1, -1), w, b)",
        "F.linear(x[0], w, b)",
        name=f"{rows}x{inputs}x{outputs}",
        x=normal(rows, inputs),
        w=normal(outputs, inputs, std=inputs**-0.5),
        b=normal(outputs),
        tags=("tf32",),
    )
case("F.linear(x, w).tanh()", x=normal(9, 70), w=normal(10, 70, std=0.1), tags=("tf32",))
case(
    "a.bmm(b)",
    "torch.baddbmm(c, a, b, beta=0.5, alpha=2)",
    "torch.addmm(c, a[0], b[0])",
    "a[0].mv(b[0, :, 0]), torch.dot(a[0, 0], a[1, 1]), torch.outer(c, a[0, 0])",
    "torch.einsum('bij,bjk->bik', a, b)",
    "torch.einsum('bij, bjk', a, b)",
    "torch.einsum('...ij,...jk,k->i...', a, b, c)",
    "torch.einsum('bii->bi', a[:, :, :4]), torch.einsum('bij->j', a), torch.einsum('ii', a[0, :, :4])",
    "torch.einsum('bij,bij->b', [a, a[:1]])",
    "torch.tensordot(a, b, ([0, 2], [0, 1])), torch.tensordot(a, b[0], 1)",
    "torch.cdist(a, b.mT), torch.cdist(a[0], b[0].T, p=1)",
    "torch.cdist(a, a)",
    "torch.cov(a[0])",
    a=normal(2, 4, 5),
    b=normal(2, 5, 3),
    c=normal(3),
)
case("w = a.new_zeros(3, 3); torch.matmul(a, a.T, out=w); w", a=normal(3, 4).constant())
case("a @ a.T", name="integers", a=integers(3, 4))

SYMMETRIC = "s = a @ a.mT + torch.eye(4, device=device); "
case(
    SYMMETRIC + "torch.linalg.inv(s), s.inverse()",
    SYMMETRIC + "torch.linalg.solve(s, a), torch.linalg.solve(s, a[0, :, 0])",
    SYMMETRIC + "torch.linalg.det(s), s.logdet(), torch.linalg.slogdet(-s)",
    SYMMETRIC + "torch.linalg.cholesky(s)",
    SYMMETRIC + "torch.linalg.eigvalsh(s)",
    SYMMETRIC + "w, v = torch.linalg.eigh(s, UPLO='U'); v @ (v / w.sqrt().unsqueeze(-2)).mT",
    "torch.linalg.svdvals(a), torch.linalg.matrix_norm(a, 2), torch.linalg.matrix_norm(a, 'nuc')",
    "u, s, vh = torch.linalg.svd(a, full_matrices=False); u @ vh, s",
    "q, r = torch.linalg.qr(a.mT); q.abs(), r.abs()",
    "torch.linalg.pinv(a)",
    "torch.linalg.matrix_rank(a)",
    a=normal(2, 4, 6).to("float64"),
)

refusal("a @ a", "3x4", a=normal(3, 4))
refusal("a.mm(a)", "mm", a=normal(2, 4, 4))
refusal("torch.einsum('ij,jk', a, a)", "einsum", a=normal(3, 4))
refusal("torch.linalg.inv(a * 0)", "[Ss]ingular", a=normal(3, 3))
