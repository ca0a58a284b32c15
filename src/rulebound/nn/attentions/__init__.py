"""Other ways of attending, each on the public interface of `Attention` alone. Importing this registers them.

The formulas are as we recall them, and were not checked against the papers or their code.
"""

from rulebound.nn.attention import ATTENTIONS
from rulebound.nn.attentions.cope import Cope
from rulebound.nn.attentions.forget_gate import ForgetGate
from rulebound.nn.attentions.lstm import Lstm
from rulebound.nn.attentions.scalable_softmax import ScalableSoftmax
from rulebound.nn.attentions.stick_breaking import StickBreaking
from rulebound.nn.attentions.threshold_relative import ThresholdRelative

# A researcher may well write her own version of a published method, under its usual name.
ATTENTIONS.offer("stick-breaking", StickBreaking)
ATTENTIONS.offer("forget-gate", ForgetGate)
ATTENTIONS.offer("cope", Cope)
ATTENTIONS.offer("threshold-relative", ThresholdRelative)
ATTENTIONS.offer("scalable-softmax", ScalableSoftmax)
ATTENTIONS.offer("lstm", Lstm)
