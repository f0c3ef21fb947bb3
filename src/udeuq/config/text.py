"""A user's file as bytes or as text."""

import codecs
from pathlib import Path

from udeuq.errors import InputError


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: larger than {limit:,} bytes. Is it the right file?")
        return path.read_bytes()
    except OSError as failure:
        raise InputError(f"{path}: {failure.strerror}. Check the path.") from None


def decode(path: Path, content: bytes, encoding: str | None = None) -> str:
    """By default UTF-8, UTF-16 with its byte-order mark, or Windows' Western encoding."""
    marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    usual = ["utf-16"] if marked else ["utf-8", "cp1252"]
    for name in [encoding] if encoding else usual:
        try:
            text = content.decode(name)
        except UnicodeError:
            continue
        return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path}: the text is not {encoding or 'UTF-8'}. Save it as UTF-8.")
