from .model_checks import CORRUPTIONS  # MOVED


def corrupter(name, setting):  # type: ignore  # MOVED: CORRUPTIONS[name].transform(setting)
    return CORRUPTIONS[name].transform(setting)  # MOVED
