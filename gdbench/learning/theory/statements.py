"""Each bound of the tour in words: what it means, when it applies, and what it says."""

from typing import NamedTuple

from gdbench._report.document import Paragraph


class Statement(NamedTuple):
    """`meaning` is a sentence with no symbols. `conditions` introduces those that `bound` uses."""

    meaning: str
    conditions: str
    bound: str

    def paragraphs(self) -> list[Paragraph]:
        return [
            Paragraph(self.meaning),
            Paragraph(f"Conditions: {self.conditions}"),
            Paragraph(f"Bound: {self.bound}"),
        ]


THRESHOLDS = Statement(
    "A staircase can follow any curve of limited slope, and twice the stairs halve the error.",
    "g is a function on [0, 1] whose slope is at most ρ (it is ρ-Lipschitz), and ε > 0.",
    "one hidden layer of ⌈ρ/ε⌉ threshold units is within ε of g everywhere.",
)
RELUS = Statement(
    "A network can fit any continuous function cell by cell, but each further input multiplies the cells.",
    "g is a function on [0, 1]ᵈ, and ‖x − y‖∞ ≤ δ implies |g(x) − g(y)| ≤ ε.",
    "two hidden layers of at most (4d + 1)⌈1/δ⌉ᵈ ReLUs have a mean absolute (L1) error of at most 2ε.",
)
BARRON = Statement(
    "A function with little high-frequency content needs few units, however many inputs it has.",
    "f has a Fourier transform f̂, and C = (2π)⁻ᵈ ∫ ‖w‖ |f̂(w)| dw is finite. The inputs lie in a ball of radius r.",
    "some network of n sigmoid units and a bias has a mean squared error of at most (2rC)²/n. "
    "The proof draws the units at random, and so do we.",
)
JENSEN = Statement(
    "For a function that curves upward, averaging first never gives more than averaging last.",
    "f is convex, and X has a finite mean E X.",
    "f(E X) ≤ E f(X).",
)
MARKOV = Statement(
    "A quantity that is never negative is seldom many times its mean.",
    "X ≥ 0, and t > 0.",
    "P(X > t) ≤ E X/t.",
)
CHERNOFF = Statement(
    "If the exponential of a quantity has a mean, large values are exponentially rare.",
    "E exp(tX) is finite for some t > 0.",
    "P(X > ε) ≤ inf exp(−tε) E exp(tX) over t ≥ 0.",
)
HOEFFDINGS_LEMMA = Statement(
    "A bounded quantity has tails as light as a Gaussian's, whatever its distribution.",
    "X lies in [a, b], and E X = 0.",
    "E exp(tX) ≤ exp(t²(b − a)²/8) for every t.",
)
HOEFFDING = Statement(
    "An average of many bounded measurements is very unlikely to be far from its expectation.",
    "the m variables are independent, and each lies in [0, 1]; ε > 0.",
    "P(|mean − E mean| > ε) ≤ 2 exp(−2mε²).",
)
UNION = Statement(
    "The chance that anything goes wrong is at most the sum of the separate chances.",
    "none. The events Aᵢ may depend on each other in any way.",
    "P(any Aᵢ) ≤ Σ P(Aᵢ).",
)
FINITE_CLASS = Statement(
    "With few models to choose from and enough data, training error is close to true error for all of them at once.",
    "the m examples are independent draws from one distribution, the loss lies in [0, 1], and the finite class H "
    "is fixed before the data is seen.",
    "with probability at least 1 − δ, every hypothesis in H has |risk − empirical risk| ≤ γ = √(ln(2|H|/δ)/(2m)), "
    "and so the empirical risk minimiser is within 2γ of the best in H.",
)
VC = Statement(
    "Even among infinitely many models, training error can be trusted once the examples far outnumber the points "
    "that the models can label at will.",
    "the m examples are independent draws from one distribution, the loss is 0 or 1, and the class is fixed before "
    "the data is seen and has VC dimension d ≤ m.",
    "with probability at least 1 − δ, every classifier has "
    "risk ≤ empirical risk + √((d (ln(2m/d) + 1) + ln(4/δ))/m). "
    "That is Vapnik's constant; the usual symmetrisation proof gives √8 times as much.",
)
MARGIN = Statement(
    "A classifier that keeps a wide gap between the classes is simple, however many features it uses.",
    "those of the VC bound. The data lies in a ball of radius R, after any kernel, and the margin has half-width M. "
    "R and M are fixed beforehand, and points inside the margin count as errors.",
    "the VC bound holds with d ≤ min(⌈R²/M²⌉, features) + 1.",
)
LEAVE_ONE_OUT = Statement(
    "A machine that rests on few of its examples makes few mistakes, since leaving out any other changes nothing.",
    "the machine is trained to its optimum on m examples. For the risk, they are independent draws from one "
    "distribution.",
    "leave-one-out error ≤ support vectors/m. The mean of that share bounds the mean risk after m − 1 examples.",
)
STRUCTURAL_RISK = Statement(
    "Charge each model for its complexity, and the same data can both fit the models and choose among them.",
    "those of the VC bound, for each of some nested classes whose order is fixed beforehand. "
    "The t-th class gets δ/(t(t + 1)) in place of δ.",
    "with probability at least 1 − δ, risk ≤ empirical risk + VC gap in every class at once, and so for the "
    "classifier with the least such sum.",
)
