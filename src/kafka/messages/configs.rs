//! DescribeConfigs, AlterConfigs, IncrementalAlterConfigs.

use crate::kafka::wire::messages;

messages! {
    struct DescribeConfigsRequest { unwritten: i8, }

    struct DescribeConfigsResponse { unwritten: i8, }

    struct AlterConfigsRequest { unwritten: i8, }

    struct AlterConfigsResponse { unwritten: i8, }

    struct IncrementalAlterConfigsRequest { unwritten: i8, }

    struct IncrementalAlterConfigsResponse { unwritten: i8, }
}
