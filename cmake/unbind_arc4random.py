"""Lets a copy of Debian 12's libLLVM load with glibc 2.35.

All that it needs of 2.36 is arc4random, which the wheel's libbsd has too. With no version on that import, the loader
takes whichever it finds. patchelf can clear a symbol's version, but leaves the library's demand for it.
"""

import array
import sys
from typing import Any

from elftools.elf.elffile import ELFFile

VERSION, SYMBOL = "GLIBC_2.36", "arc4random"
UNVERSIONED = 1
HASH_FIELD, NAME_FIELD = 0, 8  # Offsets in an Elf64_Vernaux. Each is 4 bytes.


def unbind(path: str) -> None:
    with open(path, "r+b") as file:
        sections: dict[str, Any] = {section.name: section for section in ELFFile(file).iter_sections()}
        symbols, versions, needs = sections[".dynsym"], sections[".gnu.version"], sections[".gnu.version_r"]
        entries, start = {}, needs["sh_offset"]
        for library, demands in needs.iter_versions():
            place = start + library["vn_aux"]
            for demand in demands if library.name == "libc.so.6" else ():
                entries[demand.name] = place, demand
                place += demand["vna_next"]
            start += library["vn_next"]
        if VERSION not in entries:
            return
        place, demand = entries.pop(VERSION)
        users = [i for i, version in enumerate(array.array("H", versions.data())) if version == demand["vna_other"]]
        if [symbols.get_symbol(i).name for i in users] != [SYMBOL]:
            return

        # The demand becomes a second one for a version that the library needs anyway.
        _, other = next(iter(entries.values()))
        for offset, value, size in (
            (versions["sh_offset"] + 2 * users[0], UNVERSIONED, 2),
            (place + HASH_FIELD, other["vna_hash"], 4),
            (place + NAME_FIELD, other["vna_name"], 4),
        ):
            file.seek(offset)
            file.write(value.to_bytes(size, "little"))


if __name__ == "__main__":
    unbind(sys.argv[1])
