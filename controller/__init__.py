"""All that a caller or a plug-in needs. `__init__.pyi` lists the names; each is imported when first used."""

import lazy_loader

from slotwise.controller.compiled import prefer_machine_code

prefer_machine_code()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
