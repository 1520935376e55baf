"""The console in headless Chromium. With MAYFLY_SCREENSHOTS, a folder, it leaves a picture of each page there."""

import csv
import os
import re

import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright

ORIGIN = f"http://127.0.0.1:{os.environ['MAYFLY_HTTP_PORT']}"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MARKUP = "<img src=x onerror=alert(1)>"
SETUP = f"""
    create schema shop;
    create table shop.regions (region_id int, region varchar(20));
    insert into shop.regions values (0, 'Americas'), (1, 'Europe'), (2, 'Asia'), (3, 'Africa');
    create table shop.orders (order_id int, region_id int, ordered_on date, total decimal(10, 2));
    insert into shop.orders select n, n % 7 % 4, date '2030-01-01' + n % 364, 20 + n % 364 / 6 + n % 83
    from generate_series(1, 6000) g(n);
    insert into shop.orders select order_id + 6000, region_id, ordered_on, total from shop.orders;
    create table shop.payroll (pay int); create table shop."{MARKUP}" ("<b>bold</b>" varchar(99));
    create user ann password 'Password1'; grant usage on schema shop to ann;
    grant select on shop.orders, shop.regions, shop."{MARKUP}" to ann;
    create workgroup bi max_concurrency 10 budget 20 daily; create workgroup etl max_workers 200 budget 300 monthly;
    grant usage on workgroup bi to ann;
    set workgroup to etl;
    create table shop.daily as select ordered_on, sum(total) as total from shop.orders group by 1;
    create pipeline nightly as $$ delete from shop.daily where total < 0 $$; execute pipeline nightly
"""
REVENUE = """SELECT to_char(o.ordered_on, 'YYYY-MM') AS month, r.region, sum(o.total) AS revenue
FROM shop.orders o
JOIN shop.regions r USING (region_id)
GROUP BY 1, 2
ORDER BY 1, 2;"""
PAINTED = """canvas => new Set(new Uint32Array(
    canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size > 10"""

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with psycopg.connect(autocommit=True) as connection:
        for sql in SETUP.split(";"):
            connection.execute(sql)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, opens a dialog, or asks for anything from elsewhere."""
    with browser.new_context(viewport={"width": 1360, "height": 820}) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.dismiss() or dialog.message))
        page.on("request", lambda it: it.url.startswith((ORIGIN, "data:", "blob:")) or faults.append(it.url))
        page.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
        page.goto(ORIGIN)
        yield page
        assert not faults


def sign_in(page, user="ann", password="Password1"):
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    click(page, "Sign in")


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def write(page, sql):
    page.locator(".editor").click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(sql)


def run(page, sql):
    write(page, sql)
    page.keyboard.press("Control+Enter")


def column(page, number):
    return page.locator(f".grid td:nth-of-type({number})")


def picture(page, name):
    if folder := os.environ.get("MAYFLY_SCREENSHOTS"):
        expect(page.locator("[aria-busy]")).to_have_count(0)
        page.screenshot(path=f"{folder}/{name}.png")


def test_from_signing_in_to_the_bill(page):
    sign_in(page, password="Password2")
    expect(page.get_by_role("alert")).to_contain_text("password authentication failed")
    picture(page, "sign-in")
    sign_in(page)
    schemas = page.get_by_label("Schemas")
    schemas.get_by_text("orders").click()
    expect(schemas).to_contain_text("ordered_on")
    expect(schemas).not_to_contain_text("payroll")
    page.get_by_label("Workgroup").select_option("bi")
    expect(page.get_by_role("button", name="Run")).to_be_visible()

    run(page, f"SET fanout TO 3;\n\n{REVENUE}")
    expect(page.get_by_role("status")).to_contain_text("48 rows")
    expect(page.locator(".grid tbody tr").first).to_contain_text("2030-01Africa")
    picture(page, "rows")
    click(page, "Stages", "tab")
    expect(page.get_by_role("figure", name="Stages")).to_contain_text(re.compile(r"scan\sshop.orders"))
    assert (
        page.get_by_role("figure", name="Timeline of tasks").locator(".task").count() > page.locator(".stage").count()
    )
    picture(page, "stages")
    click(page, "Chart", "tab")
    page.get_by_label("Kind").select_option("stacked")
    canvas = page.get_by_role("img", name="revenue by month")
    page.wait_for_function(PAINTED, arg=canvas.element_handle())
    drawn = canvas.evaluate("it => Chart.getChart(it).data.datasets.map(it => [it.label, it.data.length])")
    assert drawn == [[region, 12] for region in ("Africa", "Americas", "Asia", "Europe")]
    picture(page, "chart")

    click(page, "History", "link")
    page.get_by_role("row", name="to_char").click()
    expect(page.get_by_role("figure", name="Stages")).to_be_visible()
    picture(page, "history")
    click(page, "Bill", "link")
    expect(page.get_by_role("group", name="Compute and requests")).to_contain_text(re.compile(r"\$0\.0*[1-9]"))
    expect(page.get_by_role("region", name="Users").locator("tbody td:first-child")).to_have_text(["ann"])
    expect(page.get_by_role("region", name="Workgroups")).to_contain_text(
        re.compile(r"\$0\.0*[1-9]\d* of \$20\.00 daily")
    )
    assert "bi" in page.locator("canvas").evaluate("it => Chart.getChart(it).data.datasets.map(it => it.label)")

    token = page.evaluate("JSON.parse(sessionStorage['mayfly.login']).token")
    click(page, "Sign out")
    click(page, "Use a token instead")
    page.get_by_label("Token").fill(token)
    click(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("wrong or expired")


def test_a_superuser_sees_pipelines_and_everybodys_bill(page):
    sign_in(page, "admin", os.environ["PGPASSWORD"])
    click(page, "Pipelines", "link")
    expect(page.get_by_role("region", name="Runs")).to_contain_text("nightlysucceeded")
    picture(page, "pipelines")
    click(page, "Bill", "link")
    expect(page.get_by_role("region", name="Largest tables")).to_contain_text("shop.orders")
    assert "etl" in page.locator("canvas").evaluate("it => Chart.getChart(it).data.datasets.map(it => it.label)")
    picture(page, "bill")


def test_the_editor_completes_tables_and_their_columns(page):
    sign_in(page)
    write(page, "select count(*) from ")
    for typed, offered in (("regio", "regions"), (" r where r.region_", "region_id")):
        page.keyboard.type(typed, delay=30)
        expect(page.locator(".ace_autocomplete .ace_selected")).to_contain_text(offered)
        picture(page, "completion")
        page.keyboard.press("Tab")
    page.keyboard.type(" = 1")
    click(page, "Run")
    expect(column(page, 1)).to_have_text(["1"])


def test_a_large_result_is_paged_and_downloaded_whole(page):
    sign_in(page)
    run(page, "select order_id, repeat('x', 400) from shop.orders order by 1; select 'after'")
    expect(column(page, 1)).to_have_text(["after"])
    page.get_by_label("Statement").select_option("0")
    for first in range(1, 600, 100):
        expect(column(page, 1).first).to_have_text(str(first))
        click(page, "Next")
    expect(page.get_by_text("601–700 of 12,000")).to_be_visible()  # noqa: RUF001
    assert [int(row[0]) for row in download(page)[1:]] == list(range(1, 12_001))


def test_data_is_never_markup_nor_a_formula(page):
    sign_in(page)
    page.get_by_label("Schemas").get_by_text(MARKUP).click()
    expect(page.get_by_label("Schemas")).to_contain_text("<b>bold</b>")
    texts = [MARKUP, "=1+1", "+1", "-1", "@x", " =1", "\t=1", "a;=1", 'say "hi",\nthen go']
    cells = ", ".join(f"'{text}'" for text in texts)
    run(page, f"""select -1.5 as "=hyperlink(1)", null as "{MARKUP}", '-Infinity'::float8, {cells}""")
    expect(column(page, 4)).to_have_text([MARKUP])
    header, row = download(page)
    assert header[:2] == ["'=hyperlink(1)", MARKUP]
    guarded = ["'=1+1", "'+1", "'-1", "'@x", "' =1", "'\t'=1", "a;'=1"]
    assert row == ["-1.5", "", "'-Infinity", MARKUP, *guarded, texts[-1]]
    run(page, f"select '{MARKUP}'::int")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    click(page, "History", "link")
    page.get_by_role("row", name="failed").first.click()
    expect(page.locator("pre.sql")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_a_query_is_cancelled_and_a_transaction_outlasts_a_reload(page):
    sign_in(page)
    run(page, "select count(*) from shop.orders a, shop.orders b, shop.orders c where a.total + b.total > c.total")
    click(page, "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("cancelled")
    run(page, "begin; create temp table mine as select 7 n")
    expect(page.get_by_text("In a transaction")).to_be_visible()
    page.reload()
    run(page, "select n from mine; commit")
    expect(column(page, 1)).to_have_text(["7"])
    expect(page.get_by_text("In a transaction")).to_be_hidden()


def download(page):
    with page.expect_download() as saving:
        click(page, "Download CSV")
    with open(saving.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))
