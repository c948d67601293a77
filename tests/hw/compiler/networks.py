from bmyolo.convert.cut import find_cut
from ref_model.architectures import built_in_graph


def template(name, cut="backbone", group=4, multiplier=1.0):
    """A built-in network's shape on the engine."""
    found = find_cut(built_in_graph(name, multiplier=multiplier), cut)
    return found.template([1] + [group] * (len(found.convolutions) - 1))
