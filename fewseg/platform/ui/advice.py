"""Messages that were written for the command line, in the words of the page."""

import re

_LAYOUT = " (under “Air scan, mask, layout”)"
_CONTROLS = {
    "--method": "“Method”",
    "--clusters": "“Clusters (k)”",
    "--energy": "“Energy”",
    "--reduce": "“Reduction”",
    "--edges": "“Bin edges”",
    "--seeds": "the Seeds tab",
    "--air": f"“Air scan”{_LAYOUT}",
    "--truth": f"“Mask”{_LAYOUT}",
    "--variable": f"“Variable”{_LAYOUT}",
    "--bin-axis": f"“Bin axis”{_LAYOUT}",
    "--shape": f"“Shape”{_LAYOUT}",
}
_OPTION = re.compile(r"(?<!\S)--[a-z]+(?:-[a-z]+)*(?![\w-]|\.\w)")


def for_the_page(message: str) -> str:
    """Name the control in place of each option that has one. Advice that no control can follow says so."""

    def reworded(sentence: str) -> str:
        options = set(_OPTION.findall(sentence))
        if not options or "`" in sentence:  # a whole command
            return sentence
        if not options <= _CONTROLS.keys():
            return f"With the command line: {sentence}"
        sentence = re.sub(r"(?<=with --variable), or as .+:NAME", "", sentence.replace("Leave out --", "Reset --"))
        before, place, after = _OPTION.sub(lambda found: _CONTROLS[found[0]], sentence).partition(_LAYOUT)
        return before + place + after.replace(_LAYOUT, "")

    return "".join(map(reworded, re.split(r"((?<=[.?])\s+)", message)))
