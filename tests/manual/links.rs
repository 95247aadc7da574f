//! Every link leads to a file, and to a heading if it names one.

use regex::Regex;

use super::Page;

/// As GitHub makes them.
fn anchors(page: &Page) -> Vec<String> {
    let headings = page.prose.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    headings.map(anchor).collect()
}

fn links(page: &Page) -> Vec<String> {
    let link = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    link.captures_iter(&page.prose).map(|found| found[1].to_owned()).filter(|to| !to.starts_with("https://")).collect()
}

#[test]
fn every_link_has_its_file_and_its_heading() {
    let (mut broken, mut count) = (Vec::new(), 0);
    for page in Page::all() {
        for link in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let file = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !file.exists() || !(anchor.is_empty() || anchors(&Page::read(&file)).iter().any(|has| has == anchor)) {
                broken.push(format!("{}: {link}", page.name()));
            }
            count += 1;
        }
    }
    assert!(count > 300 && broken.is_empty(), "of {count} links: {broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let linked = links(&Page::read("README.md"));
    for page in Page::all().iter().filter(|page| page.name() != "README.md") {
        assert!(linked.iter().any(|link| link.trim_start_matches("docs/") == page.name()), "{}", page.name());
    }
}
