//! Writing notes into the write-ahead log, and reading what a standby has replayed.
//!
//! This relies on replay and logical decoding passing over `XLOG_NOOP` records whatever they hold, and on
//! a standby keeping the segments that it replays, restored ones too, in `pg_wal`.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{ptr, slice};

use super::raw;
use crate::pg::{Local, Oid, compat, error, memory, sys};

/// What a record says about the transaction that wrote it.
pub enum Record<'a> {
    /// It has inserted, updated or deleted a row in the table with this database and file.
    Write(Oid, u32),
    Note(&'a [u8]),
    /// It has ended, with these subtransactions.
    End {
        has_committed: bool,
        subtransactions: &'a [sys::TransactionId],
    },
}

/// Whether a standby could replay this server's log.
pub fn serves_standbys() -> bool {
    // SAFETY: fixed at server start.
    unsafe { sys::wal_level >= sys::WalLevel::WAL_LEVEL_REPLICA as c_int }
}

/// Writes a record that replay ignores, in the name of the current transaction.
pub fn write_note(note: &[u8]) {
    // SAFETY: the data is only read, and before the last call returns.
    unsafe {
        sys::XLogBeginInsert();
        sys::XLogRegisterData(note.as_ptr().cast_mut().cast(), note.len() as _);
        sys::XLogInsert(sys::RmgrIds::RM_XLOG_ID as u8, sys::XLOG_NOOP as u8);
    }
}

/// Where the last record ends that has been replayed in full.
pub fn replayed() -> u64 {
    // SAFETY: reads shared memory under a spinlock, and cannot raise.
    unsafe { raw::GetXLogReplayRecPtr(ptr::null_mut()) }
}

/// Where the last record ends whose effects may be visible, and its timeline.
#[inline]
pub fn being_replayed() -> (u64, u32) {
    let mut timeline = 0;
    // SAFETY: reads shared memory under a spinlock, and cannot raise.
    (unsafe { raw::GetCurrentReplayRecPtr(&mut timeline) }, timeline)
}

struct Source {
    end: u64,
    timeline: u32,
    segment: Option<(u64, File)>,
}

impl Source {
    /// Returns how much of the page has been replayed.
    fn read(&mut self, start: u64, page: &mut [u8]) -> Option<usize> {
        // SAFETY: fixed at server start.
        let segment_bytes = unsafe { sys::wal_segment_size } as u64;
        let (number, per_log) = (start / segment_bytes, (1 << 32) / segment_bytes);
        if self.segment.as_ref().is_none_or(|(open, _)| *open != number) {
            let path = format!("pg_wal/{:08X}{:08X}{:08X}", self.timeline, number / per_log, number % per_log);
            self.segment = Some((number, File::open(path).ok()?));
        }
        let len = page.len().min(self.end.checked_sub(start)? as usize);
        self.segment.as_ref()?.1.read_exact_at(&mut page[..len], start % segment_bytes).ok()?;
        Some(len)
    }
}

unsafe extern "C-unwind" fn read_page(
    reader: *mut sys::XLogReaderState,
    start: u64,
    needed: c_int,
    _: u64,
    page: *mut c_char,
) -> c_int {
    // SAFETY: the source that `read` has set, and the reader's buffer for one page.
    let (source, page) = unsafe {
        (
            &mut *(*reader).private_data.cast::<Source>(),
            slice::from_raw_parts_mut(page.cast(), sys::XLOG_BLCKSZ as usize),
        )
    };
    source.read(start, page).map(|len| len as c_int).filter(|len| *len >= needed).unwrap_or(-1)
}

/// Shows `visit` the transaction, the end and the meaning of each record from `start` to `end`, both of
/// which are ends of replayed records. False if some could not be read.
pub fn read(start: u64, end: u64, timeline: u32, mut visit: impl FnMut(sys::TransactionId, u64, Record)) -> bool {
    static READER: Local<*mut sys::XLogReaderState> = Local::new(ptr::null_mut());

    let mut source = Source { end, timeline, segment: None };
    // SAFETY: the reader and its buffers last as long as the backend, and it uses the source only within this call.
    unsafe {
        memory::in_context(sys::TopMemoryContext, || {
            if READER.get().is_null() {
                let mut routine = sys::XLogReaderRoutine { page_read: Some(read_page), ..Default::default() };
                READER.set(sys::XLogReaderAllocate(sys::wal_segment_size, ptr::null(), &mut routine, ptr::null_mut()));
            }
            let Some(reader) = Some(READER.get()).filter(|reader| !reader.is_null()) else { return false };
            (*reader).private_data = (&raw mut source).cast();
            raw::XLogBeginRead(reader, start);
            let mut read_up_to = start;
            while read_up_to < end {
                let mut message = ptr::null_mut();
                if error::guard(|| raw::XLogReadRecord(reader, &mut message)).is_null() {
                    return false;
                }
                read_up_to = (*reader).EndRecPtr;
                interpret(&*(*reader).record, |xid, record| visit(xid, read_up_to, record));
            }
            true
        })
    }
}

/// # Safety
/// The reader has decoded the record, and checked its checksum.
unsafe fn interpret(record: &sys::DecodedXLogRecord, visit: impl FnOnce(sys::TransactionId, Record)) {
    use sys::RmgrIds::*;
    let sys::XLogRecord { xl_xid: xid, xl_info, xl_rmid, .. } = record.header;
    let (info, data) = (u32::from(xl_info) & !sys::XLR_INFO_MASK, record.main_data);
    // SAFETY: the caller's promise; a record's kind says what it holds.
    unsafe {
        let items = |first: *mut sys::TransactionId, count: c_int| {
            if count > 0 { slice::from_raw_parts(first, count as usize) } else { &[] }
        };
        let ending = |prepared, has_committed, subtransactions| {
            (
                if prepared == sys::InvalidTransactionId { xid } else { prepared },
                Record::End { has_committed, subtransactions },
            )
        };
        let (xid, record) = match (xl_rmid.into(), info & raw::XLOG_HEAP_OPMASK, info & sys::XLOG_XACT_OPMASK) {
            (
                RM_HEAP_ID,
                raw::XLOG_HEAP_INSERT | raw::XLOG_HEAP_DELETE | raw::XLOG_HEAP_UPDATE | raw::XLOG_HEAP_HOT_UPDATE,
                _,
            )
            | (RM_HEAP2_ID, raw::XLOG_HEAP2_MULTI_INSERT, _) => {
                let (database, storage) = compat::file_of(&record.blocks.as_slice(1)[0]);
                (xid, Record::Write(database, storage))
            }
            (RM_XLOG_ID, ..) if info == sys::XLOG_NOOP && !data.is_null() => {
                (xid, Record::Note(slice::from_raw_parts(data.cast(), record.main_data_len as usize)))
            }
            (RM_XACT_ID, _, sys::XLOG_XACT_COMMIT | sys::XLOG_XACT_COMMIT_PREPARED) => {
                let mut parsed = sys::xl_xact_parsed_commit::default();
                raw::ParseCommitRecord(xl_info, data.cast(), &mut parsed);
                ending(parsed.twophase_xid, true, items(parsed.subxacts, parsed.nsubxacts))
            }
            (RM_XACT_ID, _, sys::XLOG_XACT_ABORT | sys::XLOG_XACT_ABORT_PREPARED) => {
                let mut parsed = sys::xl_xact_parsed_abort::default();
                raw::ParseAbortRecord(xl_info, data.cast(), &mut parsed);
                ending(parsed.twophase_xid, false, items(parsed.subxacts, parsed.nsubxacts))
            }
            _ => return,
        };
        visit(xid, record);
    }
}
