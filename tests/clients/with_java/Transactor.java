import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The steps of the command `transact`. */
record Transactor(Map<String, Object> config, Producer<String, String> producer) {
    static void takeSteps(Map<String, Object> config, String id) throws Exception {
        var settings = new HashMap<>(config);
        settings.put("transactional.id", id);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            Driver.emit("done");
            var transactor = new Transactor(config, producer);
            for (var lines = new Scanner(System.in, UTF_8); lines.hasNextLine(); ) {
                try {
                    transactor.take(Driver.JSON.readTree(lines.nextLine()));
                    Driver.emit("done");
                } catch (Exception error) {
                    Driver.emit(Map.of("failed", error.toString()));
                }
            }
        }
    }

    void take(JsonNode step) throws Exception {
        String topic = step.path(1).asText();
        switch (step.get(0).asText()) {
            case "begin" -> producer.beginTransaction();
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "send" -> send(topic, step.get(2).asInt(), step.get(3).asText());
            case "shout" -> shout(topic, step.get(2).asText(), step.get(3).asText(), step.get(4).asInt());
            default -> throw new IllegalArgumentException("no step " + step);
        }
    }

    void send(String topic, int partition, String value) throws Exception {
        producer.send(new ProducerRecord<>(topic, partition, value, value)).get();
    }

    void shout(String source, String group, String sink, int count) throws Exception {
        var settings = new HashMap<>(config);
        settings.putAll(Map.of("group.id", group, "group.protocol", Driver.GROUP_PROTOCOL));
        settings.putAll(Map.of("auto.offset.reset", "earliest", "enable.auto.commit", false));
        settings.putAll(Map.of("isolation.level", "read_committed", "max.poll.records", 1, "fetch.max.wait.ms", 100));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(source));
            while (count > 0) {
                var records = consumer.poll(Duration.ofMillis(100));
                for (var record : records) {
                    send(sink, 0, record.value().toUpperCase(Locale.ROOT));
                    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                    count--;
                }
            }
        }
    }
}
