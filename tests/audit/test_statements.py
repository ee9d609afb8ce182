"""Reading a statement as people save it, and the verdict on each row."""

import hashlib
import random
from datetime import date
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from loops import Accepted
from loops.actions import decisions, statements
from loops.actions.errors import Forbidden, Invalid
from loops.audit.models import Entry
from loops.audit.statements import amounts, currencies
from loops.audit.statements.checking import Options
from loops.audit.statements.table import Table, Unreadable
from loops.models import SYSTEM, Operation
from tests.audit.books import Till

LONG_AGO = {"since": date(2020, 1, 1), "until": date(2020, 1, 31)}


def check(text, actor=SYSTEM, **options):
    """The period is the days on which the test's writes were sent, which may lie on both sides of midnight."""
    sent = Operation.objects.exclude(dispatched_at=None).values_list("dispatched_at", flat=True)
    days = [moment.date() for moment in sent or [timezone.now()]]
    given = {"tools": ["pay"], "since": min(days), "until": max(days), "id_column": "id", "amount_column": "amount"}
    return statements.check(actor, text.encode(), Options(**given | options))


def exceptions(text, **options):
    return [(each.verdict, each.line, each.operation) for each in check(text, **options).exceptions]


def read(column, given=""):
    digits = [amounts.figure_in(cell).digits for cell in column]
    mark = amounts.decimal_mark(enumerate(digits, 2), given)
    return [str(amounts.value_of(each, mark)) for each in digits]


GERMAN = "Nummer;Rückzahlung;Empfänger\r\nre_1;1.234,50 €;Jörg Weiß\r\n"


@pytest.mark.parametrize(
    "content, line",
    [
        *((GERMAN.encode(encoding), 2) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        (GERMAN.replace(";", "\t").replace("\r\n", "\r").encode(), 2),
        (f'sep=;\n"März" 2026, Konto 7\nSaldo;12,00\n;;\n{GERMAN};;\n{GERMAN.split()[0]}\n'.encode(), 6),
        (' NUMMER , rückzahlung ,Empfänger\n\nre_1, "1.234,50 €",Jörg Weiß\n'.encode(), 3),
    ],
)
def test_the_same_table_as_people_save_it(content, line):
    table = Table(content, ["Nummer", "Rückzahlung"])
    assert list(table.rows()) == [(line, ["re_1", "1.234,50 €", "Jörg Weiß"])]
    assert Table(content).names == table.names


def test_text_is_decoded_as_it_was_saved():
    generator = random.Random(1)
    words = ["re_1", "12,00 €", "£5", "Zoë", "Ærø", "señor", "–", "l’été", "§", "x", "½", "ÄÖÜ", "\xa0", "°", "(€2)"]
    for _ in range(60):
        cell = "".join(generator.choices(words, k=generator.randint(1, 6))).strip() or "x"
        for encoding in ("utf-8", "utf-16", "cp1252"):
            assert list(Table(f"id;memo\n1;{cell}\n".encode(encoding), ["id"]).rows()) == [(2, ["1", cell])], encoding


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rows", [2, 20_000])
def test_a_single_sign_at_the_end_of_a_file_decides_its_encoding(encoding, rows):
    text = "id,amount\n" + f'{"re_1" * 140},"(1,234.50)"\n' * rows + 're_3,"(€2,500)"\n'
    *_, (_, last) = Table(text.encode(encoding), ["id"]).rows()
    assert last == ["re_3", "(€2,500)"]


def test_a_short_file_in_utf_8_is_not_taken_for_windows_1252():
    content = 'id,amount\nre_1,"(1,234.50)"\nre_2,(12.00)\nre_3,"(€2,500)"\n'.encode()
    assert list(Table(content, ["id"]).rows())[-1] == (4, ["re_3", "(€2,500)"])


@pytest.mark.parametrize("second_header", ["id,amount", "id,amount,fee"])
def test_no_row_is_lost_above_a_second_header(second_header):
    text = f"id,amount\nOpening balance,\nstray,99\n{second_header}\nre_1,5\n"
    rows = Table(text.encode(), ["id", "amount"]).rows()
    assert [next(rows), next(rows)] == [(2, ["Opening balance", ""]), (3, ["stray", "99"])]


def test_a_row_has_the_line_on_which_it_starts():
    assert [line for line, _ in Table(b'id,memo\n1,"a\nb"\n\n2,c\n', ["id"]).rows()] == [2, 5]


@pytest.mark.parametrize(
    "content, said",
    [
        (b"", "no rows"),
        (b"PK\x03\x04\x14\x00\x00\x00", "Save it as CSV"),
        (b"id,gross\nre_1,5\n", "no column 'amount'. It has 'id', 'gross'"),
        (b"id,amount,Amount ,amount\n", "two columns called 'amount'"),
        (b'id,amount\nre_1,"5\nre_2,6\n', "Line 2 is not CSV"),
        (b"id,amount\nre_1,12,50\n", "Line 2 has more cells"),
    ],
)
def test_what_cannot_be_read_is_named(content, said):
    with pytest.raises(Unreadable, match=said):
        table = Table(content, ["id", "amount"])
        table.position("amount")
        list(table.rows())


@pytest.mark.parametrize(
    "column, values",
    [
        (["1.234,50", "2.500", "12,-"], ["1234.50", "2500", "12"]),
        (["(1,234.50)", "$2,500", "-.5", "12.00-", "−3 CR"], ["1234.50", "2500", "0.5", "12.00", "3"]),
        (["1\u202f234,5 zł", "kr.12", "EUR -7"], ["1234.5", "12", "7"]),
        (["CHF 1'234.50", "₹1,23,456.78", "US$4"], ["1234.50", "123456.78", "4"]),
        (["0.125", "1.250"], ["0.125", "1.250"]),
    ],
)
def test_amounts_as_statements_spell_them(column, values):
    assert read(column) == values


@pytest.mark.parametrize("cell", ["12k", "1.2E+3", "5%", "2026-03-01", "twelve", "1,2,3", "12 of 20", "9" * 100])
def test_nothing_else_is_read_as_an_amount(cell):
    assert not amounts.is_amount(cell)


def test_a_decimal_mark_is_never_guessed():
    with pytest.raises(amounts.Unclear, match=r"'2.500' on line 3 can be read two ways.*--decimal"):
        read(["12", "2.500"])
    with pytest.raises(amounts.Unclear, match=r"different decimal marks: '1.5' on line 2, and '1,5' on line 3"):
        read(["1.5", "1,5"])
    with pytest.raises(amounts.Unclear, match="Line 2"):
        read(["1.5"], ",")
    assert (read(["2.500"], ","), read(["2.500"], ".")) == (["2500"], ["2.500"])


def test_any_amount_is_read_back_in_any_style():
    generator = random.Random(2)
    for _ in range(300):
        value = Decimal(generator.randrange(10 ** generator.randint(1, 20))).scaleb(-2)
        grouping, mark = generator.choice([",.", ".,", " ,", "'.", ("", ","), ("", ".")])
        digits = f"{value:,f}".translate({ord(","): grouping, ord("."): mark})
        assert read([generator.choice(["{}", "-{}", "({})", "€ {}", "{} USD"]).format(digits)]) == [str(value)]


def test_each_verdict(engine):
    till = Till(engine)
    first, by_id, other_amount, other_currency, absent = (till.paid(f"re_{n}") for n in range(1, 6))
    till.reply = lambda: Accepted("re_6")
    engine.approve(till.pending())
    rejected = till.pending()
    decisions.reject(engine.actor("approver"), rejected.pk, rejected.digest, "No.")
    rows = [
        "id,amount,currency,memo",
        "re_1,-12.5,eur,",
        f"txn_2,12.50,EUR,refund_{by_id.pk.upper()}_1",
        "re_3,12.51,EUR,",
        "re_4,12.50 USD,,",
        "re_6,12.50,EUR,",
        "re_1,12.50,EUR,",
        f"re_7,12.50,EUR,{rejected.pk}",
        "Total,87.51,,",
        "Thank you for banking with us",
    ]
    found = [
        ("different", 4, other_amount.pk),
        ("different", 5, other_currency.pk),
        ("doubled", 7, first.pk),
        ("contradicted", 8, rejected.pk),
        ("unapproved", 9, None),
    ]
    text = "\n".join(rows)
    assert exceptions(text, currency_column="Currency") == [*found, ("missing", None, absent.pk)]
    assert exceptions(text, currency_column="Currency", **LONG_AGO) == found


@pytest.mark.parametrize(
    "word, may_mean, cannot_mean",
    [
        ("€", "EUR", "USD GBP XXX"),
        ("$", "USD CAD SGD MXN CLP PHP BRL", "EUR JPY"),
        ("US$", "USD", "CAD UYU EUR"),
        ("R$", "BRL", "USD"),
        ("CDN$", "CAD", "EUR USD"),
        ("C$", "CAD NIO", "USD"),
        ("AU$", "AUD", "USD"),
        ("S$", "SGD", "USD"),
        ("$US", "USD", "CAD"),
        ("RD$", "DOP", "USD"),
        ("USD$", "USD", "CAD"),
        ("£", "GBP EGP", "EUR"),
        ("¥", "JPY CNY", "USD"),
        ("₴", "UAH", "RUB"),
        ("Kr", "SEK DKK", "EUR"),
        ("eur", "EUR", "USD"),
        ("lots of $", "", "USD"),
    ],
)
def test_what_a_sign_can_mean(word, may_mean, cannot_mean):
    tried = f"{may_mean} {cannot_mean}".split()
    assert [each for each in tried if currencies.may_mean(word, each)] == may_mean.split()


def test_a_sign_or_a_code_beside_the_amount_must_fit_the_writes_currency(engine):
    Till(engine).paid("re_1", "20", "USD")

    def found(amount, currency=""):
        report = check(f"id,amount,currency\nre_1,{amount},{currency}\n", currency_column=currency and "currency")
        return [(each.verdict, each.currency) for each in report.exceptions]

    assert found("$20.00") == found("20.00 CR") == found("US$20", "usd") == found("20", "$") == []
    assert found("$21.00") == [("different", "$")]
    assert found("€20.00") == found("€20.00", "USD") == [("different", "€")]
    assert found("$20 CAD") == found("20 CAD", "USD") == found("$20", "CAD") == [("different", "CAD")]


def test_minor_units_go_by_the_currency_and_only_comes_before_amounts_are_read(engine):
    till = Till(engine)
    till.paid("re_1", "500", "JPY"), till.paid("re_2", "1.250", "IQD"), till.paid("re_3", "12.50", "HUF")
    text = "id,type,amount\nre_1,Refund,500\nre_2,refund,1250\nre_3,refund,1250\npo_1,payout,n/a\n"
    report = check(text, minor_units=True, only=[("Type", "refund")])
    assert (report.exceptions, report.rows, report.left_out) == ([], 3, 1)
    with pytest.raises(Invalid, match="Line 5 has 'n/a'"):
        check(text)


def test_two_writes_with_one_reference_need_a_row_each(engine):
    till = Till(engine)
    first, second = till.paid("re_1", "5"), till.paid("re_1", "7")
    assert exceptions("id,amount\nre_1,5\nre_1,7\n") == exceptions("id,amount\nre_1,7\nre_1,5\n") == []
    assert exceptions("id,amount\nre_1,5\n") == [("missing", None, second.pk)]
    assert exceptions("id,amount\nre_1,5\nre_1,7\nre_1,5\n") == [("doubled", 4, first.pk)]
    assert exceptions("id,amount\nre_1,5\nre_1,7\nre_1,7\n") == [("doubled", 4, second.pk)]


def test_only_an_auditor_checks_and_the_log_has_the_digest_and_no_row(engine):
    Till(engine)
    text = "id,amount\nZeppelin,5\n"
    with pytest.raises(Forbidden):
        check(text, engine.actor("developer"))
    check(text, engine.actor("auditor"))
    entry = Entry.objects.get(kind="audit.statement")
    assert (entry.actor, entry.said["sha256"]) == ("auditor", hashlib.sha256(text.encode()).hexdigest())
    assert (entry.said["counts"]["unapproved"], entry.said["options"]["tools"]) == (1, ["pay"])
    assert "Zeppelin" not in entry.facts


def test_the_command_says_by_its_exit_code_what_it_found(engine, tmp_path, capsys):
    Till(engine).paid("re_1")
    path = tmp_path / "statement.csv"

    def run(text, tool="pay"):
        path.write_text(text)
        options = f"--tool {tool} --since 2020-01-01 --until 2999-01-01 --id id --amount amount"
        call_command("statement", str(path), *options.split())

    run("id,amount\nre_1,12.50\n")
    with pytest.raises(SystemExit, match="1"):
        run("id,amount\nre_1,12.50\nre_\x1b[2J,900\n")
    assert "unapproved    line 3  900  're_\\x1b[2J'" in capsys.readouterr().out
    with pytest.raises(CommandError, match="no write tool 'pya'") as refused:
        run("id,amount\n", tool="pya")
    assert refused.value.returncode == 2
