"""The works that the methods can cite. A text cites one by its short form, such as "Holm, 1979"."""

from typing import NamedTuple

from riskfold.report.wording import listing


class Reference(NamedTuple):
    """One published work. Each author is written "Surname, Initials"."""

    authors: tuple[str, ...]
    year: int
    title: str
    source: str

    @property
    def surnames(self) -> list[str]:
        return [author.partition(",")[0] for author in self.authors]

    @property
    def citation(self) -> str:
        names = f"{self.surnames[0]} et al." if len(self.authors) > 2 else " and ".join(self.surnames)
        return f"{names}, {self.year}"

    @property
    def entry(self) -> str:
        return f"{listing(self.authors)} ({self.year}). {self.title}. {self.source}."

    @property
    def bibtex(self) -> str:
        fields = {
            "author": " and ".join(self.authors),
            "title": f"{{{self.title}}}",
            "howpublished": self.source.replace("-", "--"),
            "year": self.year,
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
        return f"@misc{{{self.surnames[0].lower()}{self.year},\n{lines}}}\n"


def _work(authors: str, year: int, title: str, source: str) -> Reference:
    return Reference(tuple(authors.split("; ")), year, title, source)


REFERENCES = [
    _work(
        "Alain, G.; Bengio, Y.",
        2016,
        "Understanding intermediate layers using linear classifier probes",
        "arXiv:1610.01644",
    ),
    _work(
        "Clopper, C. J.; Pearson, E. S.",
        1934,
        "The use of confidence or fiducial limits illustrated in the case of the binomial",
        "Biometrika, 26(4), 404-413",
    ),
    _work(
        "Cohen, J.",
        1968,
        "Weighted kappa: Nominal scale agreement with provision for scaled disagreement or partial credit",
        "Psychological Bulletin, 70(4), 213-220",
    ),
    _work(
        "Dettmers, T.; Pagnoni, A.; Holtzman, A.; Zettlemoyer, L.",
        2023,
        "QLoRA: Efficient finetuning of quantized LLMs",
        "arXiv:2305.14314",
    ),
    _work("Elkan, C.", 2001, "The foundations of cost-sensitive learning", "Proceedings of IJCAI, 973-978"),
    _work(
        "Feng; Martin; Dong; Peng",
        2026,
        "Explainable suicide risk assessment on social media with multi-task QLoRA",
        "arXiv:2610.00610",
    ),
    _work(
        "Field, C. A.; Welsh, A. H.",
        2007,
        "Bootstrapping clustered data",
        "Journal of the Royal Statistical Society, Series B, 69(3), 369-390",
    ),
    _work(
        "Holm, S.",
        1979,
        "A simple sequentially rejective multiple test procedure",
        "Scandinavian Journal of Statistics, 6(2), 65-70",
    ),
    _work(
        "Hu, E. J.; Shen, Y.; Wallis, P.; Allen-Zhu, Z.; Li, Y.; Wang, S.; Wang, L.; Chen, W.",
        2022,
        "LoRA: Low-rank adaptation of large language models",
        "Proceedings of ICLR",
    ),
    _work(
        "Losada, D. E.; Crestani, F.",
        2016,
        "A test collection for research on depression and language use",
        "Proceedings of CLEF, 28-39",
    ),
    _work(
        "McFee, B.; Salamon, J.; Bello, J. P.",
        2018,
        "Adaptive pooling operators for weakly labeled sound event detection",
        "IEEE/ACM Transactions on Audio, Speech, and Language Processing, 26(11), 2180-2193",
    ),
    _work(
        "Menon, A. K.; Jayasumana, S.; Rawat, A. S.; Jain, H.; Veit, A.; Kumar, S.",
        2021,
        "Long-tail learning via logit adjustment",
        "Proceedings of ICLR",
    ),
    _work(
        "Pavlopoulos, J.; Sorensen, J.; Laugier, L.; Androutsopoulos, I.",
        2021,
        "SemEval-2021 Task 5: Toxic spans detection",
        "Proceedings of the 15th International Workshop on Semantic Evaluation",
    ),
    _work(
        "Salton, G.; Buckley, C.",
        1988,
        "Term-weighting approaches in automatic text retrieval",
        "Information Processing and Management, 24(5), 513-523",
    ),
    _work(
        "Varma, S.; Simon, R.",
        2006,
        "Bias in error estimation when using cross-validation for model selection",
        "BMC Bioinformatics, 7, 91",
    ),
    _work(
        "Wilson, E. B.",
        1927,
        "Probable inference, the law of succession, and statistical inference",
        "Journal of the American Statistical Association, 22(158), 209-212",
    ),
    _work("Wolpert, D. H.", 1992, "Stacked generalization", "Neural Networks, 5(2), 241-259"),
]


def cited_in(text: str) -> list[Reference]:
    return [reference for reference in REFERENCES if reference.citation in text]
