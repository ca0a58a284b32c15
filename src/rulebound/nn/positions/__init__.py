"""Position schemes. Importing the package registers the bundled ones."""

from rulebound.nn.positions import bundled as bundled
from rulebound.nn.positions import untied as untied
