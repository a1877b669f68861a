//! Values for `$1`, `$2` and so on. They are bound, and never become part of the text.

use serde::{Deserialize, Serialize};

use super::statement::{ParamUse, Statement};
use crate::pg::executor::{self, ParamList};
use crate::pg::node::Node;
use crate::pg::param::Param;
use crate::pg::{Error, Oid, datum, subxact, sys};

#[derive(Default, Serialize, Deserialize)]
pub struct Params {
    pub values: Vec<Param>,
}

/// The parameter whose type the parser could not settle. `types` are those that it had found by then.
fn undecided(error: &Error, statement: &Statement, uses: &[ParamUse], types: &[Oid]) -> Option<usize> {
    if error.position == 0 {
        return types.iter().position(|id| *id == sys::UNKNOWNOID);
    }
    let position = |param: &ParamUse| datum::count_characters(&statement.text.to_bytes()[..param.location]) + 1;
    uses.iter().find(|param| position(param) == error.position as usize).map(|param| param.index)
}

impl Params {
    #[inline]
    pub fn types(&self) -> impl Iterator<Item = Oid> {
        self.values.iter().map(|param| param.type_id())
    }

    /// As the types that [`Self::resolve`] chose. Raises if a string is not valid for its type.
    #[inline(always)]
    pub fn convert(&self, types: &[Oid]) -> Self {
        let mut values = Vec::with_capacity(types.len());
        for (param, type_id) in self.values.iter().zip(types) {
            values.push(param.convert(*type_id));
        }
        Self { values }
    }

    /// Rewrites `statement` for these parameters, and says which types they take.
    ///
    /// Strings take the implied type, or text where none is implied. An integer that is used once
    /// widens to the implied type, so that `42` and `'42'` are the same value.
    pub(super) fn resolve<'tree>(&self, statement: &Statement<'tree>, uses: &[ParamUse]) -> (Node<'tree>, Vec<Oid>) {
        let implied = |mut types: Vec<Oid>| (subxact::trial(|| _ = statement.rewrite(&mut types)), types);
        let mut types: Vec<Oid> = self.types().collect();
        while types.contains(&sys::UNKNOWNOID)
            && let (Err(error), found) = implied(types.clone())
        {
            match (
                &error.code(),
                undecided(&error, statement, uses, &found).filter(|index| types.get(*index) == Some(&sys::UNKNOWNOID)),
            ) {
                (b"42P18" | b"42P08", Some(index)) => types[index] = sys::TEXTOID,
                (b"42725" | b"42804", _) => {
                    types.iter_mut().filter(|id| **id == sys::UNKNOWNOID).for_each(|id| *id = sys::TEXTOID)
                }
                _ => break,
            }
        }
        let mut use_counts = vec![0; types.len()];
        uses.iter().for_each(|param| use_counts[param.index] += 1);
        let may_widen = |index: usize, id| use_counts[index] == 1 && matches!(id, sys::INT4OID | sys::INT8OID);
        let open: Vec<Oid> = types
            .iter()
            .enumerate()
            .map(|(index, id)| if may_widen(index, *id) { sys::UNKNOWNOID } else { *id })
            .collect();
        if open != types
            && let (Ok(()), wider) = implied(open)
        {
            for (index, wider) in
                wider.into_iter().enumerate().filter(|(_, id)| matches!(*id, sys::INT8OID | sys::NUMERICOID))
            {
                if may_widen(index, types[index]) {
                    types[index] = wider;
                }
            }
        }
        (statement.rewrite(&mut types), types)
    }

    pub fn to_list(&self) -> ParamList {
        executor::param_list(&self.values)
    }
}
