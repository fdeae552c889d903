use proptest::prelude::*;

use crate::outside::html::{Page, words};
use crate::outside::{FOR_MODEL, Rows};

fn shown(rows: &[[&str; 3]]) -> String {
    let rows = rows.iter().map(|row| row.map(str::to_owned).into()).collect();
    Rows { columns: &["title", "link", "text"], rows }.into_payload(FOR_MODEL).to_text().to_string()
}

#[test]
fn a_table_reads_as_in_lfx() {
    assert_eq!(shown(&[]), "Empty Table\nColumns: [title, link, text]\nIndex: []");
    assert_eq!(shown(&[["é", "", "a\nb"]]), "  title link  text\n0     é       a\\nb");
    let long = "x".repeat(80);
    let expected = format!("  title  ... {:>81}\n0     a  ...  {long}\n\n[1 rows x 3 columns]", "text");
    assert_eq!(shown(&[["a", "b", &long]]), expected);
}

#[test]
fn one_long_cell_does_not_multiply() {
    let long = "x".repeat(500_000);
    let rows: Vec<_> = [[&*long, "", ""]].into_iter().chain([[""; 3]; 49]).collect();
    assert!(shown(&rows).len() < 600_000);
}

#[test]
fn a_page_gives_what_a_reader_sees() {
    let html = "<!doctype html>\n<html lang=en><title>A &amp; B</title><meta name=description content=About>\n  \
                <script>if (a<b) '<p>'</script><style>p{}</style><!-- no --><p>one <a href=/next>two</a><noscript><i>!";
    let expected = Page {
        text: "A & B\none two!".into(),
        title: "A & B".into(),
        description: "About".into(),
        language: "en".into(),
        links: vec!["/next".into()],
    };
    assert_eq!(Page::read(html), expected);
    assert_eq!(words(html), "A & B one two !");
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn escaped_text_comes_back_at_any_depth(text in "[a-z<>&é][a-z<>&é ]{0,20}", depth in 0..500_usize) {
        let html = "<div>".repeat(depth) + &text.replace('&', "&amp;").replace('<', "&lt;");
        prop_assert_eq!(Page::read(&html).text, text);
    }
}
