mod ask;
mod calling;
mod changing;
mod declaring;
mod errors;
mod validation;
