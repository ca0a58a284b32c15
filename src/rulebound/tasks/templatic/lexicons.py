"""Words to fill templates with. None has a capital, so that upper case gives a second, disjoint set."""

from itertools import product
from string import ascii_lowercase

LETTER_PAIRS = tuple(map("".join, product(ascii_lowercase, repeat=2)))

_ENGLISH = """
    the some every this that his her our their one three five many few each another
    amber ancient bitter blue brave bright broad calm clever cold crooked damp dark deep dusty eager early empty faint
    fierce gentle golden green grey heavy hidden honest humble late little lonely loud narrow noble patient plain proud
    quiet rapid red rough round rusty sharp silent silver slow smooth steep strange sweet tall tidy warm weary wild wise
    acorn anvil apple badger barn basket bear bell bird boat bottle bridge brook button cabin camel candle canyon car
    castle cellar chair cloud comet crow desert drum falcon farmer fence ferry forest fox glacier goat hammer harbour
    heron horse house island jacket kettle ladder lantern lemon letter market meadow mirror moon needle orchard otter
    pebble pencil pillow pond rabbit ribbon river saddle sailor shadow spider spoon tailor thunder tower tunnel turtle
    valley village wagon walnut whale willow window wolf
    builds carries finds follows greets hears hugs keeps lifts loves meets paints sees wakes
    bill john mary sue
"""
ENGLISH = tuple(_ENGLISH.split())
