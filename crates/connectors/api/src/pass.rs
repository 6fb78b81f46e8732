//! What one walk through the pages has shown, and whether it can have skipped a record.
//!
//! Pages that are picked by number shift when a record before them is deleted or moves. A record
//! then slips back into a page that has been read. With a cursor, no later sync would ask for it.

use serde::{Deserialize, Serialize};

use crate::page::Page;
use crate::paging::Position;

const MAX_PASSES: u32 = 3;

/// Part of the state format, while it is unfinished.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Pass {
    /// How many whole passes this reading has made before it, and their highest cursor value.
    pub number: u32,
    pub earlier_high: Option<i64>,
    /// `None` before its first page.
    pub next: Option<Position>,
    /// By the server's clock, in seconds since 1970.
    pub started: i64,
    pub pages: u64,
    pub longest_page: u64,
    /// Of its records, without those that an earlier page had.
    pub count: u64,
    /// The lowest total that a page has stated, and where it stands.
    pub total: Option<(u64, String)>,
    pub page_count: Option<u64>,
    /// The last page has said that more follow.
    pub is_more_promised: bool,
    /// The highest cursor value, and that of the first page.
    pub high: Option<i64>,
    pub first_high: Option<i64>,
    /// A value that the API had reached when the pass was first interrupted.
    pub reached: Option<i64>,
    /// The last cursor value, and whether any has been higher or lower than the one before it.
    pub last_value: Option<i64>,
    pub has_risen: bool,
    pub has_fallen: bool,
    pub is_by_count: bool,
    /// The API has shown that it changed meanwhile.
    pub has_moved: bool,
    /// Hashes of the last page: as it was before the second page was read, and so far.
    pub expected_last: Option<u64>,
    pub last: Option<u64>,
    /// It has met records that the earlier passes should have met.
    pub has_found_skipped: bool,
    pub has_held: bool,
    /// It has ended at a page of old records.
    pub is_cut_short: bool,
}

/// What the listing knows besides.
pub(crate) struct Circumstances {
    pub has_cursor: bool,
    /// The cursor is a time with a zone, and so shows a record that is newer than the pass.
    pub shows_fresh_records: bool,
    /// A skipped record would be lost, or would land twice.
    pub needs_proof: bool,
    /// How many records only an earlier pass has met.
    pub passed_over: u64,
    pub may_repeat: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Conclusion {
    Whole,
    Again,
    /// It may have skipped records, and another pass is no use.
    Doubtful,
    /// It has fewer records than the API states.
    Short,
}

impl Pass {
    pub fn note(&mut self, page: &Page) {
        if self.pages == 0 {
            (self.started, self.first_high) =
                (page.time, page.records.iter().filter_map(|it| it.value).max());
        }
        for value in page.records.iter().filter_map(|record| record.value) {
            let before = self.last_value.replace(value).unwrap_or(value);
            (self.has_risen, self.has_fallen) =
                (self.has_risen || value > before, self.has_fallen || value < before);
        }
        self.pages += 1;
        self.longest_page = self.longest_page.max(page.records.len() as u64);
        self.high = page.records.iter().map(|record| record.value).fold(self.high, Option::max);

        self.page_count =
            page.signs.page_count.as_ref().map(|(count, _)| *count).or(self.page_count);
        let has_more = page.signs.has_more.as_ref().map(|(has_more, _)| *has_more);
        self.is_more_promised =
            has_more.unwrap_or(self.page_count.is_some_and(|count| count > self.pages));
        // A page beyond the end may count nothing.
        let stated = page.signs.total.clone().filter(|(total, _)| *total > 0 || self.pages == 1);
        if let Some((stated, earlier)) = stated.as_ref().zip(self.total.as_ref()) {
            self.has_moved |= self.is_by_count && stated.0 != earlier.0;
        }
        self.total = [stated, self.total.take()].into_iter().flatten().min();
    }

    /// Whether the API's own counts say that no page is left.
    pub fn is_at_stated_end(&self) -> bool {
        self.total.as_ref().is_some_and(|(total, _)| self.count >= *total)
            || self.page_count.is_some_and(|count| self.pages >= count)
    }

    pub fn conclude(&self, circumstances: &Circumstances) -> Conclusion {
        let Circumstances { has_cursor, shows_fresh_records, needs_proof, passed_over, may_repeat } =
            *circumstances;
        let is_short = !self.is_cut_short
            && self.total.as_ref().is_some_and(|(total, _)| self.count + passed_over < *total);
        let is_proven = !self.is_by_count
            || self.expected_last.map_or(self.total.is_some(), |last| self.last == Some(last));
        // An insert can make up for a delete, and leave the last page as it was. In the cursor's
        // order it falls at one end, where it shows.
        let may_hide_insert = has_cursor
            && self.is_by_count
            && !shows_fresh_records
            && self.has_risen
            && self.has_fallen;
        let may_have_skipped = may_hide_insert
            || (self.has_moved && (self.is_by_count || !has_cursor))
            || (!is_proven && (needs_proof || self.expected_last.is_some()));
        // Two passes hardly skip the same record. With no cursor, the next sync reads all anyway.
        let is_confirmed = self.number > 0 && (!self.has_found_skipped || !has_cursor);
        let may_repeat = may_repeat && self.number + 1 < MAX_PASSES;
        match is_short {
            true if may_repeat && (self.number == 0 || self.has_found_skipped) => Conclusion::Again,
            true => Conclusion::Short,
            false if is_confirmed || !(may_have_skipped || self.has_held) => Conclusion::Whole,
            false if may_repeat => Conclusion::Again,
            false => Conclusion::Doubtful,
        }
    }

    pub fn following(&self) -> Self {
        Self {
            number: self.number + 1,
            earlier_high: self.earlier_high.max(self.high),
            ..Self::default()
        }
    }

    /// This one again, from its first page.
    pub fn restarted(&self) -> Self {
        Self { number: self.number, earlier_high: self.earlier_high, ..Self::default() }
    }
}
