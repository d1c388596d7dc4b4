"""The names by which object code refers to the process. Each is checked, since LLVM aborts or crashes on a missing one.

The names are read from the object code, not from the IR, because LLVM adds calls of its own: `floor` becomes a call of
the C library on a processor without that instruction.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

import llvmlite.binding as llvm

from fad.backends.llvm.builder import Function, Value
from fad.core.errors import BackendError
from fad.process.locks import first_use

_MADE_BY_THE_LINKER = {"_GLOBAL_OFFSET_TABLE_", ".TOC."}

Symbols = Iterator[tuple[str, bool]]  # each external name, and whether the object defines it

_addresses: dict[str, list[int]] = {}  # those that `external` has seen under each name


def external(f: Function, name: str, address: int) -> Value:
    """A pointer to a function or an object of this process, which `f` refers to by name.

    The linker fills the address in, so the object code is the same in every process, and can be cached.
    """
    with first_use:
        known = _addresses.setdefault(name, [])
        if address not in known:
            llvm.add_symbol(f"process.{name}.{len(known)}", address)
            known.append(address)
        symbol = f"process.{name}.{known.index(address)}"
    f.declarations[symbol] = f"declare void @{symbol}()"
    return f.new("ptr", 0, f"freeze ptr @{symbol}")


def resolve_symbols(objects: Sequence[bytes]) -> None:
    """Make sure that `objects` can be linked. LLVM searches the process only once an execution engine exists."""
    for name in sorted(undefined_symbols(objects)):
        if not llvm.address_of_symbol(name):
            raise BackendError(
                f"the compiled code calls {name!r}, which this system's C library does not provide. "
                'Use jit(f, backend="numpy")'
            )


def undefined_symbols(objects: Sequence[bytes]) -> set[str]:
    """The names that `objects` refer to, and none of them defines."""
    symbols = {symbol for data in objects for symbol in _symbols(data)}
    return {name for name, _ in symbols if (name, True) not in symbols} - _MADE_BY_THE_LINKER


def _symbols(data: bytes) -> Symbols:
    """llvmlite writes Mach-O on macOS, and ELF elsewhere, Windows included."""
    if data.startswith(b"\x7fELF\x02"):
        return _elf_symbols(data, "<" if data[5] == 1 else ">")
    if data.startswith(b"\xcf\xfa\xed\xfe"):
        return _mach_o_symbols(data)
    raise BackendError('the object code is neither 64-bit ELF nor Mach-O. Use jit(f, backend="numpy") on this system')


def _string(data: bytes, start: int) -> str:
    return data[start : data.index(b"\0", start)].decode()


def _elf_symbols(data: bytes, byte_order: str) -> Symbols:
    """The fields have the names of elf(5)."""
    sht_symtab, stb_local, shn_undef = 2, 0, 0
    e_shoff, e_shentsize, e_shnum = struct.unpack_from(f"{byte_order}40xQ10xHH", data)
    sections = [struct.unpack_from(f"{byte_order}4xI16xQQI", data, e_shoff + n * e_shentsize) for n in range(e_shnum)]
    for sh_type, sh_offset, sh_size, sh_link in sections:
        if sh_type == sht_symtab:
            table, strings = data[sh_offset : sh_offset + sh_size], sections[sh_link][1]
            for st_name, st_info, st_shndx in struct.iter_unpack(f"{byte_order}IBxH16x", table):
                if st_info >> 4 != stb_local:
                    yield _string(data, strings + st_name), st_shndx != shn_undef


def _mach_o_symbols(data: bytes) -> Symbols:
    """The fields have the names of <mach-o/loader.h> and <mach-o/nlist.h>. A C name gets a leading underscore."""
    lc_symtab, n_ext, n_type_mask, n_undf = 2, 0x01, 0x0E, 0
    (ncmds,), position = struct.unpack_from("<16xI", data), 32
    for _ in range(ncmds):
        cmd, cmdsize = struct.unpack_from("<II", data, position)
        if cmd == lc_symtab:
            symoff, nsyms, stroff = struct.unpack_from("<8xIII", data, position)
            for n_strx, n_type in struct.iter_unpack("<IB11x", data[symoff : symoff + 16 * nsyms]):
                if n_type & n_ext:
                    yield _string(data, stroff + n_strx).removeprefix("_"), n_type & n_type_mask != n_undf
        position += cmdsize
