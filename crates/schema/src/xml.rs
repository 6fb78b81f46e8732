//! XML does not say whether an element may repeat or have attributes. If it ever does, it always does.

use std::borrow::Cow;

use crate::evolve::has_fixed_fields;
use crate::profile::Profile;
use crate::types::{Field, Type};

/// Makes `seen` show each of the field's elements in the fullest form that its column can take.
pub(crate) fn unify_xml(field: &mut Field, pinned: Option<&Type>, seen: &mut Cow<Profile>) {
    let is_open = pinned.is_none() && field.is_open() && !has_fixed_fields(&field.ty);
    let (is_xml, ty) = (seen.is_xml, pinned.unwrap_or(&field.ty));
    let element = if let Type::Array(element) = ty { Some(&**element) } else { None };
    field.repeats =
        (element.is_some() && (field.repeats || is_xml)) || (is_open && is_xml && seen.arrays > 0);
    if field.repeats {
        *seen = Cow::Owned(seen.all_arrays());
    }
    let is_struct = matches!(element.unwrap_or(ty), Type::Struct(_));
    let values = seen.items.as_deref().filter(|_| field.repeats).unwrap_or(seen);
    if is_xml && values.has_cells() && (is_struct || (is_open && values.objects > 0)) {
        match seen.to_mut() {
            Profile { items: Some(items), .. } if field.repeats => items.make_text_a_member(),
            profile => profile.make_text_a_member(),
        }
    }
}
