//! An ordinary app, with no flag and no setting, on real devices that run the example's loop.

mod devices;
mod keys;
mod maintenance;
mod unsynced;
mod values;
mod writes;
