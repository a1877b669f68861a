//! A table's triggers, and what a row trigger is told.

use std::ffi::CStr;
use std::slice;

use super::tuple::Descriptor;
use super::value::Field;
use super::{Oid, catalog, memory, sys};

/// A relation that someone else keeps open for `'a`.
#[derive(Clone, Copy)]
pub struct OpenRelation<'a>(pub(super) &'a sys::RelationData);

#[derive(Clone, Copy)]
pub struct Trigger<'a>(&'a sys::Trigger);

impl<'a> OpenRelation<'a> {
    #[inline]
    pub fn id(self) -> Oid {
        self.0.rd_id
    }

    /// They are valid until the next lock is taken or catalog is read.
    fn triggers(self) -> &'a [sys::Trigger] {
        // SAFETY: null, or the description of so many triggers.
        unsafe {
            self.0.trigdesc.as_ref().map_or(&[], |all| slice::from_raw_parts(all.triggers, all.numtriggers as usize))
        }
    }

    pub fn count_triggers_of(self, function: Oid) -> usize {
        self.triggers().iter().filter(|trigger| trigger.tgfoid == function).count()
    }

    /// The function and the arguments of each trigger whose function is not built in.
    pub fn user_triggers(self) -> Vec<(Oid, Vec<Vec<u8>>)> {
        let added = self.triggers().iter().filter(|trigger| !catalog::is_built_in(trigger.tgfoid));
        added.map(|trigger| (trigger.tgfoid, Trigger(trigger).arguments().map(<[u8]>::to_vec).collect())).collect()
    }

    pub fn column(self, name: &[u8]) -> Option<sys::FormData_pg_attribute> {
        // SAFETY: an open relation has a descriptor.
        let mut columns = unsafe { Descriptor::borrowed(self.0.rd_att) }.attributes();
        columns.find(|column| !column.attisdropped && catalog::name(&column.attname).to_bytes() == name).copied()
    }
}

impl<'a> Trigger<'a> {
    #[inline]
    pub fn id(self) -> Oid {
        self.0.tgoid
    }

    pub fn function(self) -> Oid {
        self.0.tgfoid
    }

    pub fn arguments(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: the trigger has so many strings.
        (0..self.0.tgnargs as usize).map(move |index| unsafe { CStr::from_ptr(*self.0.tgargs.add(index)) }.to_bytes())
    }
}

/// A call of a trigger's function.
#[derive(Clone, Copy)]
pub struct Firing<'call> {
    pub(super) data: &'call sys::TriggerData,
    pub(super) function: *mut sys::FmgrInfo,
}

impl<'call> Firing<'call> {
    #[inline]
    pub fn relation(self) -> OpenRelation<'call> {
        // SAFETY: a trigger's relation is open.
        OpenRelation(unsafe { &*self.data.tg_relation })
    }

    #[inline]
    pub fn trigger(self) -> Trigger<'call> {
        // SAFETY: the statement's own copy.
        Trigger(unsafe { &*self.data.tg_trigger })
    }

    #[inline]
    pub fn is_after_row(self) -> bool {
        self.data.tg_event & (sys::TRIGGER_EVENT_ROW | sys::TRIGGER_EVENT_TIMINGMASK)
            == sys::TRIGGER_EVENT_ROW | sys::TRIGGER_EVENT_AFTER
    }

    /// A column's value in the row, and for an update in the new row too. Panics unless there is such a column.
    #[inline]
    pub fn values(self, column: i16) -> impl Iterator<Item = Option<Field<'call>>> {
        // SAFETY: an open relation has a descriptor.
        let descriptor = unsafe { Descriptor::borrowed(self.relation().0.rd_att) };
        let type_id = descriptor.attributes().nth(column as usize - 1).expect("a column of the table").atttypid;
        let is_update = self.data.tg_event & sys::TRIGGER_EVENT_OPMASK == sys::TRIGGER_EVENT_UPDATE;
        let rows = [self.data.tg_trigtuple].into_iter().chain(is_update.then_some(self.data.tg_newtuple));
        rows.filter(|row| !row.is_null()).map(move |row| {
            let mut is_null = false;
            // SAFETY: a row of the relation, and one of its columns.
            unsafe {
                let value = sys::heap_getattr(row, column.into(), descriptor.as_ptr(), &mut is_null);
                (!is_null).then(|| Field::new(value, type_id))
            }
        })
    }

    /// Calls `prepare` once for each statement and table.
    ///
    /// # Safety
    /// The function always asks for the same `T`.
    #[inline]
    pub unsafe fn prepared<T: Copy>(self, prepare: impl FnOnce() -> T) -> T {
        // SAFETY: `fn_extra` is the function's own, starts as null, and lasts as long as `fn_mcxt`.
        unsafe {
            if (*self.function).fn_extra.is_null() {
                let value = prepare();
                (*self.function).fn_extra =
                    memory::in_context((*self.function).fn_mcxt, || memory::boxed(value)).cast();
            }
            *(*self.function).fn_extra.cast()
        }
    }
}
