//! The messages that a backend sends to its client.

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};
use std::{ptr, slice};

use super::{Local, error, ffi, memory, sys};

const DATA_ROW: u8 = b'D';

type Put = unsafe extern "C-unwind" fn(c_char, *const u8, usize) -> c_int;

/// `PQcommMethods`, which pgrx does not bind.
#[derive(Clone, Copy)]
#[repr(C)]
struct Methods {
    others: [*const (); 4],
    put: Put,
    /// Enlarges the send buffer to fit the message, and then calls the current `put`.
    put_without_blocking: unsafe extern "C-unwind" fn(c_char, *const u8, usize),
}

unsafe extern "C" {
    static mut PqCommMethods: *const Methods;
}

/// A worker's messages go to a queue, or nowhere.
#[inline]
pub fn has_socket() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { !sys::MyProcPort.is_null() }
}

/// Whether text reaches the client without being converted.
#[inline]
pub fn shares_encoding() -> bool {
    // Each only reads a variable.
    unsafe extern "C" {
        safe fn pg_get_client_encoding() -> c_int;
        safe fn GetDatabaseEncoding() -> c_int;
    }
    pg_get_client_encoding() == GetDatabaseEncoding()
}

/// Gives `put` the messages that `body` sends.
fn diverted(put: Put, body: impl FnOnce(&Methods)) {
    // SAFETY: the table is static, and its stand-in is taken out again before it goes out of scope.
    unsafe {
        let real = PqCommMethods;
        let stand_in = Methods { put, ..*real };
        PqCommMethods = &raw const stand_in;
        let outcome = error::catch(|| body(&*real));
        PqCommMethods = real;
        outcome.unwrap_or_else(|error| error.raise());
    }
}

/// Widens the send buffer for a result of about `len` bytes, which would otherwise cost a system
/// call and a wakeup of the client for every 8 kB.
#[inline]
pub fn expect(len: usize) {
    const WIDEST_BYTES: usize = 256 << 10;
    static WIDTH: AtomicUsize = AtomicUsize::new(8 << 10);

    extern "C-unwind" fn ignore(_: c_char, _: *const u8, _: usize) -> c_int {
        0
    }

    // Text can be twice as long as the values that it stands for.
    let wanted = (2 * len).min(WIDEST_BYTES);
    if wanted > WIDTH.load(Relaxed) && has_socket() {
        let width = wanted.next_power_of_two();
        // SAFETY: the message is never read.
        diverted(ignore, |real| unsafe {
            error::guard(|| (real.put_without_blocking)(DATA_ROW as c_char, ptr::null(), width));
        });
        WIDTH.store(width, Relaxed);
    }
}

/// Sends bytes as they are. The first is not zero.
///
/// # Safety
/// There is a socket, and the client gets whole messages in the end.
#[inline]
unsafe fn send(bytes: &[u8]) {
    if let Some((first, rest)) = bytes.split_first() {
        // SAFETY: this call adds no length. A lost connection shows at the next check for interrupts.
        unsafe { ffi::pq_putmessage_v2(*first as c_char, rest.as_ptr(), rest.len()) };
    }
}

fn header(payload_len: usize) -> [u8; 5] {
    let [a, b, c, d] = (payload_len as u32 + 4).to_be_bytes();
    [DATA_ROW, a, b, c, d]
}

/// Sends a row with one value.
///
/// # Safety
/// There is a socket, and the value is text of less than 1 GB.
#[inline]
pub unsafe fn send_row_of(value: &[u8]) {
    let mut start = [0; 11];
    start[..5].copy_from_slice(&header(6 + value.len()));
    start[5..7].copy_from_slice(&1u16.to_be_bytes());
    start[7..].copy_from_slice(&(value.len() as u32).to_be_bytes());
    // SAFETY: the caller's promise; the two parts make one message.
    unsafe {
        send(&start);
        send(value);
    }
}

/// Sends what [`record_rows`] gave. A cancellation takes effect between two rows.
///
/// # Safety
/// There is a socket.
#[inline]
pub unsafe fn send_rows(mut rows: &[u8]) {
    const BATCH_BYTES: usize = 128 << 10;
    while rows.len() > BATCH_BYTES {
        let mut end = 0;
        while end < BATCH_BYTES {
            end += 1 + u32::from_be_bytes(*rows[end + 1..].first_chunk().expect("a header")) as usize;
        }
        // SAFETY: the caller's promise, and whole messages.
        unsafe { send(rows.split_off(..end).expect("whole messages")) };
        error::check_for_interrupts();
    }
    // SAFETY: as above.
    unsafe { send(rows) }
}

/// Appends the messages of the rows that `body` sends, unless they come to more than `limit` bytes.
pub fn record_rows(start: Vec<u8>, limit: usize, body: impl FnOnce()) -> Option<Vec<u8>> {
    static RECORDING: Local<Option<(Vec<u8>, usize)>> = Local::new(None);
    static REAL: AtomicPtr<Methods> = AtomicPtr::new(ptr::null_mut());

    unsafe extern "C-unwind" fn record(kind: c_char, payload: *const u8, len: usize) -> c_int {
        // SAFETY: PostgreSQL's own arguments; this frame has nothing to drop at the last call.
        unsafe {
            if kind as u8 == DATA_ROW {
                RECORDING.borrow().take_if(|(rows, limit)| {
                    let has_room = rows.len() + len <= *limit && memory::try_reserve(rows, 5 + len);
                    if has_room {
                        rows.extend(header(len));
                        rows.extend_from_slice(slice::from_raw_parts(payload, len));
                    }
                    !has_room
                });
            }
            ((*REAL.load(Relaxed)).put)(kind, payload, len)
        }
    }

    *RECORDING.borrow() = Some((start, limit));
    diverted(record, |real| {
        REAL.store(ptr::from_ref(real).cast_mut(), Relaxed);
        body();
    });
    RECORDING.borrow().take().map(|(rows, _)| rows)
}
