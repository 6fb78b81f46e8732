//! Notices files of one namespace that have next to no column in common, and offers `routes`.

use std::collections::HashSet;

use skippr_error::shell_word;
use skippr_schema::names::normalize;

use crate::pipeline::Pipeline;

/// Two files are strangers if they share at most one in this many of all their columns.
const SHARE: usize = 5;

/// A file, or the rows that landed earlier, with the columns that it has values in.
pub(super) struct Shape<'f, 'c> {
    pub file: Option<&'f str>,
    pub columns: HashSet<&'c str>,
}

impl Shape<'_, '_> {
    /// A file with a few of a wide table's columns is no stranger to it.
    fn is_stranger_to(&self, other: &Self) -> bool {
        let shared = self.columns.intersection(&other.columns).count();
        let (count, others) = (self.columns.len(), other.columns.len());
        count.min(others) > 1
            && shared * SHARE <= count + others - shared
            && shared * 2 < count.min(others)
    }
}

/// Returns the warning, and the files that are strangers to the first shape. `landed` is a file
/// of the earlier rows, if one is known.
pub(super) fn review<'a>(
    namespace: &str,
    shapes: &[Shape<'a, '_>],
    landed: Option<&str>,
    pipeline: &Pipeline,
) -> Option<(String, HashSet<&'a str>)> {
    let (first, later) = shapes.split_first()?;
    let strangers: Vec<&Shape> = later.iter().filter(|it| it.is_stranger_to(first)).collect();
    let file = strangers.first()?.file?;
    let routes = first.file.or(landed).and_then(|other| example([other, file]));
    let advice = match pipeline.is_one_off {
        true => "load them with `namespace_by: file`, or with `routes`".into(),
        false => format!(
            "give the source `routes: {{{}}}`, and run `skipprd reload -p {} --namespace {}`",
            routes.unwrap_or_else(|| "NAMESPACE: \"GLOB\", …".into()),
            pipeline.name,
            shell_word(namespace)
        ),
    };
    let warning = format!(
        "{namespace}: {file} has next to no column in common with {}. If they are different tables, \
         {advice}",
        first.file.unwrap_or("the earlier rows"),
    );
    Some((warning, strangers.into_iter().filter_map(|it| it.file).collect()))
}

/// A namespace and its glob.
type Route = (String, String);

/// Routes that tell two files apart: by the start of their names, their folders, or their whole names.
fn example(files: [&str; 2]) -> Option<String> {
    let by_start = |file: &str| {
        let name = file.rsplit('/').next()?;
        let (stem, ending) = name.split_at(name.find('.').unwrap_or(name.len()));
        let start = &stem[..stem.find(|it: char| it.is_ascii_digit()).unwrap_or(stem.len())];
        Some((start.to_owned(), format!("{}*{}", globset::escape(start), globset::escape(ending))))
    };
    let by_folder = |file: &str| {
        let folder = file.rsplit('/').nth(1)?;
        Some((folder.to_owned(), globset::escape(folder)))
    };
    let by_name = |file: &str| {
        let name = file.rsplit('/').next()?;
        Some((name.split('.').next()?.to_owned(), globset::escape(name)))
    };
    let ways: [fn(&str) -> Option<Route>; 3] = [by_start, by_folder, by_name];
    ways.into_iter().enumerate().find_map(|(way, route)| {
        let [one, other] = [route(files[0])?, route(files[1])?];
        let overlaps = way == 0 && (one.0.starts_with(&other.0) || other.0.starts_with(&one.0));
        let names =
            [&one, &other].map(|(name, _)| normalize(name.trim_end_matches(['_', '-', ' '])));
        let globs = [one, other].map(|(_, glob)| serde_json::Value::from(glob));
        (!overlaps && names[0] != names[1] && !names.contains(&String::new()))
            .then(|| format!("{}: {}, {}: {}", names[0], globs[0], names[1], globs[1]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn example_tells_the_files_apart_by_the_most_general_glob() {
        for (files, routes) in [
            (["in/gl_2026-01.csv", "in/ap_1.csv.gz"], r#"gl: "gl_*.csv", ap: "ap_*.csv.gz""#),
            (["in/gl/2026.csv", "in/ap/2026.csv"], r#"gl: "gl", ap: "ap""#),
            (["in/a.csv", "in/ab.csv"], r#"a: "a.csv", ab: "ab.csv""#),
        ] {
            assert_eq!(example(files).as_deref(), Some(routes));
        }
    }
}
