"""The threshold methods. To add one, write a subclass of one in `base` and list it here."""

from cpstream.methods.aci import Aci
from cpstream.methods.auto import Auto
from cpstream.methods.base import Method
from cpstream.methods.pid import Pid
from cpstream.methods.rules import Crc, Hpd, Ltt, Rcps, Split

METHODS: dict[str, type[Method]] = {method.name: method for method in (Split, Crc, Hpd, Rcps, Aci, Pid, Auto, Ltt)}
