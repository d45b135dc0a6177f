import re

import pytest

from labkit import data
from labkit.data.readers.lines import BadFile

TAGGED = [
    [("The", "DT"), ("dogs", "NNS"), ("ran", "VBD"), (".", ".")],
    [("1/2", "CD"), ("of", "IN"), ("them", "PRP"), ("barked", "VBD")],
]
PAIRS = [
    ("Der Hund läuft.", "The dog runs."),
    ("Wo ist die Katze?", "Where is the cat?"),
    ("Es regnet heute.", "It is raining today."),
]


def tagged(form, between="\n", gap="\n\n"):
    return gap.join(
        between.join(
            form.format(w=word, t=tag, i=i, n=i + 1, s=s + 1, all=4 * s + i, lemma=word.lower())
            for i, (word, tag) in enumerate(sentence)
        )
        for s, sentence in enumerate(TAGGED)
    )


def table(form):
    return "".join(form.format(*pair, n=n) + "\n" for n, pair in enumerate(PAIRS, 7))


LAYOUTS = {
    "from 0": tagged("{i}\t{w}\t{t}"),
    "from 1, no blank lines": tagged("{n} {w} {t}", gap="\n"),
    "from a spreadsheet": tagged("{i}.0\t{w}\t{t}").replace("DT\n", "DT\n\t\t\n"),
    "running": tagged("{all}\t{w}\t{t}"),
    "sentence numbers": tagged("{s},{w},{t}", gap="\n"),
    "a blank row in a numbered sentence": tagged("{s},{w},{t}", gap="\n").replace("DT\n", "DT\n,,\n"),
    "a document's number": tagged("0,{w},{t}"),
    "ids with an underscore": tagged("s_{s},{w},{t}", gap="\n"),
    "both numbers": tagged("s{s}\t{i}\t{w}\t{t}", gap="\n"),
    "WebAnno's": tagged("{s}-{n}\t{w}\t{t}"),
    "named sentences": "Sentence #,Word,POS\n" + tagged("Sentence: {s},{w},{t}", gap="\n"),
    "pandas": ",sentence_id,token,pos_tag\n" + tagged("{all},{s},{w},{t}", gap="\n"),
    "slash": tagged("{w}/{t}", " ", "\n"),
    "underscore": tagged("{w}_{t}", " ", "\n"),
    "bar": tagged("{w}|{t}", " ", "\n"),
    "slash, a word a line": tagged("{w}/{t}"),
    "CoNLL-2003": "-DOCSTART- -X- -X- O\n\n" + tagged("{w} {t} B-NP O"),
    "CoNLL-X": tagged("{n}\t{w}\t_\t{t}\t{t}\t_\t0\tdep\t_\t_"),
    "CoNLL-2009": tagged("{n}\t{w}\t{lemma}\t{lemma}\t{t}\t{t}" + "\t_" * 8),
    "CoNLL-U with spaces": "# text = The dogs\n" + tagged("{n} {w} {lemma} {t} _ _ 0 dep _ _"),
    "lemma": tagged("{w}\t{lemma}\t{t}"),
    "TreeTagger's": tagged("{w}\t{t}\t{lemma}"),
    "German header": "Wortart;Wort\n" + tagged("{t};{w}"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_tagged_layouts(file, name):
    assert data.read_tagged(file(LAYOUTS[name])) == TAGGED


@pytest.mark.parametrize(
    "text, cause, options",
    [
        (tagged("{t}\t{w}"), "tags seem to come before", {"columns": (2, 1)}),
        (tagged("{i}\t{t}\t{w}"), "tags seem to come before", {"columns": (3, 2)}),
        ("Parola\tCategoria\n" + tagged("{w}\t{t}"), "could be a header", {"header": True}),
        ("nr\tparola\tcat\n" + tagged("{i}\t{w}\t{t}"), "could be a header", {"header": True}),
        (tagged("doc 0 {i} {w} {t}"), "numbers where", {"columns": (4, 5)}),
        (tagged("{t}_{w}", " ", "\n"), "tags seem to come before", None),
        (tagged("{w}|{t}|O", " ", "\n"), "more than one tag", None),
        (tagged("{i}\t{w}"), "numbers where", None),
        ("The/DT dog ran/VBD far/RB", "'dog' is not of the form", None),
        ("The dog\tDT NN\nIt ran\tPRP VBD\n", "whole sentence", None),
        ('{"word": "The", "tag": "DT"}\n', "JSON", None),
        ("dog\tNN\n" * 1001, "one sentence", None),
    ],
    ids=lambda each: each[:24] if isinstance(each, str) else "",
)
def test_a_tagged_file_that_would_be_misread_is_refused(file, text, cause, options):
    with pytest.raises(BadFile, match=f"mine.txt, line 1: .*{cause}"):
        data.read_tagged(file(text))
    if options:
        assert data.read_tagged(file(text), **options) == TAGGED


@pytest.mark.parametrize("header", ["", "sentence_id,word,tag\n"])
@pytest.mark.parametrize(
    "row, bad", [(1, "N/A"), (1, "1O"), (1, "2"), (2, "11"), (3, "7"), (4, "?"), (7, "two")]
)
def test_a_bad_sentence_number_does_not_split_its_sentence(file, header, row, bad):
    rows = tagged("{s},{w},{t}", gap="\n").split("\n")
    rows[row] = bad + rows[row][1:]
    line = row + 1 + bool(header)
    with pytest.raises(BadFile, match=f"mine.txt, line {line}: the sentence number '{re.escape(bad)}'"):
        data.read_tagged(file(header + "\n".join(rows)))


def test_a_bad_word_number_does_not_join_the_sentences(file):
    with pytest.raises(BadFile, match="mine.txt, line 2: 'two' stands where a number should"):
        data.read_tagged(file(tagged("{n} {w} {t}", gap="\n").replace("2 dogs", "two dogs")))


@pytest.mark.parametrize(
    "ids", ["1,1,2,3,3", "8,8,3,5,5", "1,1,|2,|1,1", "1,,2,3,", "a,a,b,c,c", "s1,s1,s2,s3,s3"]
)
def test_a_sentence_of_one_word_is_read(file, ids):
    rows = (f"{name},dog,NN\n".replace("|", "\n") for name in ids.split(","))
    sentences = data.read_tagged(file("sentence,word,tag\n" + "".join(rows)))
    assert list(map(len, sentences)) == [2, 1, 2]


@pytest.mark.parametrize("reader", [data.read_parallel, data.read_tagged])
def test_named_columns_need_a_header(file, reader):
    with pytest.raises(BadFile, match="line 1: no header names the columns"):
        reader(file("a,b\nc,d\n"), columns=("b", "a"), header=False)


@pytest.mark.parametrize(
    "names",
    [
        "Quelle\tZiel",
        "Tedesco\tInglese",
        "sentence1\tsentence2",
        "text_de\ttext_en",
        "German (original)\tEnglish (mine)",
        "Frase tedesca\tFrase inglese",
        "de-DE\ten-GB",
        "德语\t英语",
        "A\tB",
    ],
)
def test_an_unknown_header_is_never_a_pair(file, names):
    path = file(f"{names}\n" + table("{}\t{}"))
    with pytest.raises(BadFile, match="line 1: .*header=True"):
        data.read_parallel(path)
    assert data.read_parallel(path, header=True) == PAIRS


@pytest.mark.parametrize(
    "pairs",
    [
        [("Hallo!", "Hello!"), *PAIRS],
        [("Guten Morgen", "Good morning"), *PAIRS],
        [("Hund", "dog"), ("Katze", "cat"), ("Maus", "mouse")],
        [("pig", "igpay"), ("latin", "atinlay"), ("dog", "ogday")],
        [(f"source {n}", f"target {n}") for n in range(4)],
        [("我爱你。", "I love you."), *PAIRS],
    ],
)
def test_a_file_without_a_header_still_reads(file, pairs):
    assert data.read_parallel(file("\n".join(map("\t".join, pairs)))) == pairs


@pytest.mark.parametrize(
    "form",
    ["{n}\t{}\t{}", "{}\t{}\t0.{n}", "{n}\t{}\t{n}1\t{}", "{}\t{}\tCC-BY 2.0 (France) Attribution: #{n}"],
)
def test_ids_scores_and_attributions_are_left_out(file, form):
    assert data.read_parallel(file(table(form))) == PAIRS


@pytest.mark.parametrize(
    "reader, text, cause",
    [
        (data.read_parallel, table("{n}\t{}"), "only numbers"),
        (data.read_parallel, "word,pig_latin\npig,igpay\ndog,ogday\n", "could be a header"),
        (data.read_parallel, '{"de": "Ja", "en": "Yes"}\n', "JSON"),
        (data.read_labelled, "".join(f"{n}\tFine.\n" for n in range(10)), "like an id"),
        (data.read_labelled, "Umore,Frase\nsu,Va bene.\nsu,Ottimo!\ngiù,Male.\n", "could be a header"),
        (data.read_labelled, "很好看。,1\n不好看。,0\n太棒了。,1\n很无聊。,0\n", "looks like the text"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(file, reader, text, cause):
    with pytest.raises(BadFile, match=f"mine.txt, line 1: .*{cause}"):
        reader(file(text))


@pytest.mark.parametrize(
    "sentence",
    [
        [("B12", "NOUN"), ("H2", "X"), ("A4", "X")],
        [(w, "n") for w in ["他", "说", "GDP", "CPU", "USB", "很", "好", "吗"]],
    ],
)
def test_unusual_words_are_words(file, sentence):
    assert data.read_tagged(file("".join(f"{w}\t{t}\t{t}\n" for w, t in sentence))) == [sentence]


def test_two_files_with_headers(file):
    paths = file("German\nJa.\n", "de"), file("English\nYes.\n", "en")
    with pytest.raises(BadFile, match="header=True"):
        data.read_parallel(*paths)
    assert data.read_parallel(*paths, header=True) == [("Ja.", "Yes.")]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("a 1 2 3\nb 1 2 3 4\n", "line 2: 4 numbers"),
        ("a 1 2 3\nb 1 nan 3\n", "line 2: .*not finite"),
        ("2 4\na 1 2 3\n", "line 2: 3 numbers, where 4"),
        ("My own word vectors\na 1 2 3\n", "line 1: .*not all numbers"),
    ],
)
def test_bad_vectors(file, text, cause):
    with pytest.raises(BadFile, match=cause):
        data.read_vectors(file(text), data.Vocabulary(["a b"]))
