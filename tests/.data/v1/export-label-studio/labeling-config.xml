<View>
  <Image name="image" value="$image" zoom="true"/>
  <RectangleLabels name="label" toName="image">
    <Label value="window"/>
    <Label value="door"/>
  </RectangleLabels>
</View>
