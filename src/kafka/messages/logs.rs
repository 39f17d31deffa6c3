//! DeleteRecords, DescribeLogDirs.

use crate::kafka::wire::messages;

messages! {
    struct DeleteRecordsRequest { unwritten: i8, }

    struct DeleteRecordsResponse { unwritten: i8, }

    struct DescribeLogDirsRequest { unwritten: i8, }

    struct DescribeLogDirsResponse { unwritten: i8, }
}
