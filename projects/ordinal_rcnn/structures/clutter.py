"""What phones, desktops, sync tools and network drives leave among photos, known by its name."""

import re

_SYSTEM_FOLDERS = {
    *("$recycle.bin", "recycler", "system volume information", "dfsrprivate", "lost+found"),
    *("@eadir", "@tmp", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot"),
    *("network trash folder", "temporary items", "lost.dir"),
}
_FILES = {
    r"\._.*|icon[\r_\uf00d]": "it is a side file of macOS",
    r"\.trashed-\d+-.*|\.nfs[0-9a-f]{8,}|\.fuse_hidden.*|\.smbdelete.*": "it was deleted",
    r"~\$.*\.(xl|do|pp|od|cs|rt)\w+|\.~lock\..*#": "it is the lock of an open document",
    # Another system's attributes of a file, saved beside it. Samba and WSL respell the colon.
    r".+[:\uf022\uf03a](zone\.identifier|encryptable|com\.(apple|dropbox)\..*|afp_.*)(:\$data)?"
    r"|.+@syno(eastream|resource)|syno(photo|file)_thumb.*": "it is a side file of a drive",
    r"indexervolumeguid|wpsettings\.dat|zbthumbnail\.info": "it is a side file of a memory card",
}
_FOLDER_SETTINGS = ("thumbs.db", "ehthumbs.db", "desktop.ini", "picasa.ini")
_UNFINISHED = (
    r"(?:\.syncthing\.|~syncthing~)(.+)\.tmp",
    r"\.pending-\d+-(.+)",
    r"\.(.+)\.(?:icloud|~[0-9a-f]+|[0-9a-z]{6})",  # iCloud, Nextcloud and rsync
    r"(.+?)(?:\.[0-9a-f]{8})?\.(?:part|partial|filepart|crdownload|download|tmp|!sync|!qb)",
)


def folder_reason(name: str) -> str:
    """Return why a folder holds no vehicle's photos, or "" if it may."""
    if name.startswith((".", "__MACOSX")):
        return "it is a hidden folder"
    return "it is a system's own folder" if name.lower() in _SYSTEM_FOLDERS else ""


def file_reason(name: str) -> str:
    """Return why a file does not count even if it holds a picture, or "" if it may."""
    matches = (why for pattern, why in _FILES.items() if re.fullmatch(pattern, name.lower()))
    return next(matches, "")


def is_clutter(name: str) -> bool:
    """Tell whether a folder that holds only this would look empty to its user."""
    if name.startswith(".ordinal-rcnn"):  # the folder is an output, and no vehicle
        return False
    return bool(folder_reason(name) or file_reason(name) or name.lower() in _FOLDER_SETTINGS)


def finished_name(name: str) -> str | None:
    """Return the name that an unfinished transfer's file was to get, if `name` is of one."""
    matches = (re.fullmatch(pattern, name, re.IGNORECASE) for pattern in _UNFINISHED)
    return next((match[1] for match in matches if match), None)
