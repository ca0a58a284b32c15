"""The bundled layouts. Importing the package registers them."""

from rulebound.structure.layouts import clauses as clauses
from rulebound.structure.layouts import columns as columns
from rulebound.structure.layouts import fixed as fixed
from rulebound.structure.layouts import piecewise as piecewise
from rulebound.structure.layouts import pointer as pointer
from rulebound.structure.layouts import text as text
from rulebound.structure.layouts import words as words
